"""For every kind of field, the page's pixels are those of a rendering, to within two levels."""

import io

import nibabel
import numpy as np
import pytest
import xarray
from matplotlib import colormaps
from PIL import Image, ImageCms

import undula
from undula import signals
from undula.signals import Description, Grid

LEVELS = 2


def rgba(colours, alpha=1.0):
    """As `Viewer.picture` gives it, from colours and alpha of 0 to 1. NaN is clear."""
    colours = np.broadcast_to(np.atleast_3d(colours), (*colours.shape[:2], 3))
    alpha = np.atleast_3d(alpha) * ~np.isnan(colours[..., :1])
    return 255 * np.dstack([np.nan_to_num(colours).clip(0, 1) * alpha, alpha])


def of_picture(pixels):
    shares = np.atleast_3d(pixels) / np.iinfo(pixels.dtype).max
    return rgba(shares[..., :-1], shares[..., -1:]) if shares.shape[2] % 2 == 0 else rgba(shares)


def grey_window(viewer, values):
    """Sets the page to show the range of these values, and returns what it should then draw."""
    low, high = np.nanmin(values).item(), np.nanmax(values).item()
    viewer.set({"Colour map": "Grey", "Level": (low + high) / 2, "Window": high - low})
    return lambda shown: rgba((shown.astype(float) - low) / (high - low))


def assert_shows(viewer, expected):
    assert (found := viewer.picture()).shape == expected.shape
    assert np.abs(found - expected).max() <= LEVELS


def assert_scales(viewer, expected, scales=(1, 4)):
    for scale in scales:
        assert_shows(viewer.set({"Zoom": scale}), expected(scale))


@pytest.fixture(scope="module")
def corner(photo):
    return photo[20:60, 40:88]


def test_a_photograph_is_what_the_render_command_writes(viewer, cli, photo, tmp_path):
    Image.fromarray(photo[:60, :80]).save(source := tmp_path / "photo.png")
    field, page = tmp_path / "photo.und", tmp_path / "photo.html"
    assert cli("fit", source, "--threads", 1).status == cli("export", field, "-o", page).status == 0
    assert undula.open(field).kind == "series"

    def rendered(scale):
        cli("render", field, "-o", tmp_path / "back.png", "--scale", scale, "--force")
        return of_picture(np.array(Image.open(tmp_path / "back.png")))

    assert_scales(viewer.open(page), rendered, (0.5, 1, 2.5, 4))
    on_screen = Image.open(io.BytesIO(viewer.page.locator("main").screenshot())).convert("RGBA")
    assert np.abs(np.array(on_screen)[viewer.box()] - rendered(4)).max() <= LEVELS


@pytest.mark.parametrize(
    ("kind", "options"),
    [("samples", {"max_error": 0}), ("sum", {"epochs": 2}), ("series", {"derivatives": 1})],
)
def test_fitted_pictures(viewer, fitted, corner, kind, options):
    stripes = np.tile(corner[:4, :6], (10, 8, 1))
    field = fitted(stripes if kind == "samples" else corner, **options)
    assert field.kind == kind
    assert_scales(viewer.show(field), lambda scale: of_picture(field.render(scale)))


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("tiled-v1", "tiled"),
        ("corrected-v1", "corrected"),
        ("0.1.0/siren-bounded", "corrected"),
        ("siren-v1", "modules"),
        ("0.1.0/ffn", "modules"),
    ],
)
def test_pictures_of_networks(viewer, released, name, kind):
    field = undula.open(released(name))
    assert field.kind == kind
    scales = (0.5, 1, 4) if kind == "tiled" else (1, 4)
    assert_scales(viewer.show(field), lambda scale: of_picture(field.render(scale)), scales)


def test_tiles_blend_along_every_axis(viewer, waves):
    from undula.fields.field import Field
    from undula.fields.frame import Frame
    from undula.fields.tiled import TiledFKAN
    from undula.fields.tiling import Tiling
    from undula.kernels.network import Network

    sizes = [((2, 3, 1), (9, 5, 3)), ((0, 0, 0), ()), ((1, 1, 2), (4,))]
    networks = [Network(*sizes[tile % 3], 5) for tile in range(12)]
    weights = waves(sum(network.size for network in networks))
    model = TiledFKAN(Tiling((8, 20, 30), (2, 2, 3), (1.5, 2.0, 2.5)), networks, weights)
    frame = Frame(Description("array", (8, 20, 30), 5, 3, "float32"), np.arange(5.0), np.ones(5))
    field = Field(frame, model)
    shade = grey_window(viewer.show(field).set({"Channel": "Channel 4"}), field.render()[..., 4])
    for scale in (1, 4):
        viewer.set({"Zoom": scale, "axis 0": (3 * scale + 0.5) / scale - 0.5})
        assert_shows(viewer, shade(field.render(scale)[3 * scale, ..., 4]))


def test_clear_and_opaque_pixels_stay_so(viewer, fitted, corner, tmp_path):
    alpha = (np.hypot(*np.ogrid[-20:20, -24:24]) * -60 + 1100).clip(0, 255).astype(np.uint8)
    Image.fromarray(np.dstack([corner, alpha])).save(tmp_path / "cut.png")
    field = fitted(tmp_path / "cut.png", psnr=30)
    assert_scales(viewer.show(field), lambda scale: of_picture(field.render(scale)), (0.5, 1, 4))
    for level in (0, 255):
        assert (viewer.picture()[field.render(4)[..., 3] == level, 3] == level).all()


def test_a_colour_profile_is_applied(viewer, fitted, corner, tmp_path):
    icc = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    red, blue = icc.index(b"rXYZ"), icc.index(b"bXYZ")
    icc[red], icc[blue] = icc[blue], icc[red]  # Its red is sRGB's blue.
    Image.fromarray(corner).save(tmp_path / "swapped.png", icc_profile=bytes(icc))
    field = fitted(tmp_path / "swapped.png")
    assert_shows(viewer.show(field).set({"Zoom": 1}), of_picture(field.render()[..., ::-1]))


def test_light_is_shown_through_the_srgb_curve(viewer, fitted, waves, tmp_path):
    light = np.exp(6 * waves(30, 36, 3))
    description = Description("image", (30, 36), 3, 2, "float32")
    signals.write(tmp_path / "sun.hdr", light, description, Grid.of((30, 36)))
    field = fitted(tmp_path / "sun.hdr")
    assert field.kind == "light"

    def encoded(scale):
        linear = field.render(scale).clip(0, 8) / 8
        return rgba(
            np.where(linear < 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)
        )

    assert_scales(viewer.show(field).set({"Window": 8}), encoded, (0.5, 1, 4))


def test_gaps_are_clear_unless_filled_and_extreme_values_are_kept(viewer, fitted, waves):
    values = waves(40, 44) + 1e3
    values[5:12, 8:30], values[30, 20] = np.nan, 1e12
    field = fitted(values)
    shade = grey_window(viewer.show(field), values[:25])
    assert_scales(viewer, lambda scale: shade(field.render(scale)), (0.5, 1, 4))
    assert viewer.point_at(30, 50) == "missing"
    assert np.float32(viewer.point_at(121, 81)) == values[30, 20]
    assert_shows(viewer.set({"Fill gaps": True}), shade(field.render(4, fill_gaps=True)))


def test_labels_keep_their_edges_and_every_digit(viewer, fitted, waves):
    ids = np.array([0, 7, 300, 2**60 + 1])[np.digitize(waves(6, 30, 34), [-0.2, 0, 0.2])]
    field = fitted(ids, labels=True)
    assert field.kind == "labels"
    viewer.show(field)
    for scale in (1, 4):
        shown, expected = viewer.set({"Zoom": scale}).picture(), field.render(scale)[3 * scale]
        colours = [np.unique(shown[expected == id], axis=0) for id in np.unique(ids)]
        assert [len(own) for own in colours] == [1] * 4
        assert len(np.unique(colours, axis=0)) == 4
    assert viewer.point_at(*np.argwhere(expected > 300)[0]) == str(2**60 + 1)


def test_a_picture_of_few_colours(viewer, fitted, corner, waves):
    field = fitted(corner[0, ::12][np.digitize(waves(30, 34), [-0.2, 0, 0.2])], labels=True)
    assert_scales(viewer.show(field), lambda scale: of_picture(field.render(scale)))


def test_every_plane_of_a_volume_at_and_between_its_slices(viewer, fitted, waves):
    field = fitted((waves(3, 14, 18, 1) * 900).astype(np.int16), channel_axis=-1, psnr=50)
    shade = grey_window(viewer.show(field), field.render())
    for axis, plane in enumerate(
        ["axis 2 \xd7 axis 1", "axis 2 \xd7 axis 0", "axis 1 \xd7 axis 0"]
    ):
        viewer.set({"Plane": plane})
        for scale in (1, 4):
            viewer.set({"Zoom": scale, f"axis {axis}": 1.5 / scale - 0.5})
            assert_shows(viewer, shade(field.render(scale)[..., 0].take(1, axis)))


def test_a_scan_lies_as_radiologists_see_it_with_its_true_proportions(
    viewer, fitted, waves, tmp_path
):
    affine = np.array([[0, 0, -2, 0], [1, 0, 0, 0], [0, -1, 0, 0], [0, 0, 0, 1.0]])
    nibabel.save(nibabel.Nifti1Image(waves(16, 12, 9), affine), tmp_path / "head.nii")
    field = fitted(tmp_path / "head.nii")
    shade = grey_window(viewer.show(field).set({"Zoom": 1}), field.render())
    assert viewer.page.locator(".ends .tag").all_inner_texts() == [*"RLAP"]
    assert_shows(viewer, shade(field.render(shape=(16, 12, 18))[::-1, 6]))
    viewer.set({"Sagittal": True}).set({"Zoom": 1})
    assert viewer.page.locator(".ends .tag").all_inner_texts() == [*"APSI"]
    assert_shows(viewer, shade(field.render()[::-1, :, 4].T))


def test_each_variable_of_a_dataset_through_time_with_north_up(viewer, waves):
    dims, days = ("time", "lat", "lon"), {"units": "days since 2001-01-01"}
    north, east = {"units": "degrees_north"}, {"units": "degrees_east"}
    source = xarray.Dataset(
        {
            "T": (dims, 280 + 9 * waves(3, 12, 20), {"units": "K"}),
            "q": (dims, 1e-9 * waves(3, 12, 20, seed=1)),
        },
        {"time": ("time", [0, 31, 59], days), "lat": ("lat", np.arange(-12.0, 12, 2), north)}
        | {"lon": ("lon", np.arange(0.0, 40, 2), east)},
    )
    dataset = undula.fit(source, threads=1)
    viewer.show(dataset).set({"time": 2})
    assert "2001-03-01" in viewer.text("#controls")
    for name, field in dataset.fields.items():
        viewer.set({"Variable": name})
        low, high = np.ptp(field.render()) * np.array([0, 1]) + field.render().min()
        for scale in (1, 4):
            shares = (field.render(scale)[2, ::-1] - low) / (high - low)
            lines = colormaps["viridis"](np.arange(256)).T[:3]
            colours = [np.interp(shares, np.linspace(0, 1, 256), line) for line in lines]
            assert_shows(viewer.set({"Zoom": scale}), rgba(np.dstack(colours)))
    viewer.set({"Variable": "T"}).set({"Zoom": 1})
    value, units = viewer.point_at(11, 3).split()
    assert (float(value), units) == (pytest.approx(dataset.fields["T"][2, 0, 3], abs=2e-4), "K")
    assert viewer.text("#place") == "lat 12\xb0S \xb7 lon 6\xb0E"
    ends = [float(text) for text in viewer.text("#scale").split()[:3:2]]
    assert ends == pytest.approx([source["T"].data.min(), source["T"].data.max()], abs=0.3)


def test_the_parts_of_a_complex_field(viewer, released):
    field = undula.open(released("0.1.0/complex"))
    viewer.show(field)
    for name, part in {"Magnitude": np.abs, "Imaginary": np.imag}.items():
        shade = grey_window(viewer.set({"Channel": name}), part(field.render()))
        assert_scales(viewer, lambda scale: shade(part(field.render(scale))))  # noqa: B023


def test_the_gradients_magnitude_counts_the_slope_across_slices(viewer, fitted, waves):
    field = fitted(waves(8, 16, 18) * 50)
    points = np.stack(
        np.meshgrid(4, *(np.arange(4 * n) / 4 - 3 / 8 for n in (16, 18)), indexing="ij"), -1
    )
    slopes = np.linalg.norm(field.gradient(points[0])[..., 0, :], axis=-1)
    viewer.show(field).set({"Gradient magnitude": True, "Zoom": 4})
    assert_shows(viewer, grey_window(viewer, slopes)(slopes))
    value, per = viewer.point_at(20, 30).split(" ", 1)
    assert (float(value), per) == (pytest.approx(slopes[20, 30], 0.01), "per sample")


def test_a_hidden_waves_image_is_its_decoded_picture(viewer, released):
    path = released("0.1.0/waves/bundled")
    expected = of_picture(np.load(path.with_suffix(".npy")))
    assert_shows(viewer.show(path).set({"Zoom": 1}), expected)


def test_a_reference_gives_a_wipe_and_an_error_map(viewer, fitted, waves):
    source = waves(30, 40)
    source[:4, :9] = np.nan
    field = fitted(source, psnr=25)
    shade = grey_window(viewer.show(field, reference=source), source)
    enlarged = source.repeat(4, 0).repeat(4, 1)
    viewer.set({"Zoom": 4, "Wipe": True})
    assert_shows(viewer, shade(np.hstack([enlarged[:, :80], field.render(4)[:, 80:]])))
    words = viewer.point_at(41, 9).split()
    assert (words[0], float(words[1])) == ("reference", pytest.approx(source[10, 2], abs=1e-4))
    viewer.page.get_by_role("slider", name="Wipe between").press("End")
    assert_shows(viewer.settle(), shade(enlarged))
    errors = field.render() - source
    shade = grey_window(viewer.set({"Error": True}), errors)
    assert_shows(viewer, shade(errors.repeat(4, 0).repeat(4, 1)))
