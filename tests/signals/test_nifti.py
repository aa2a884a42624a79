import json

import nibabel
import numpy as np
import pytest
from nibabel.affines import apply_affine
from nibabel.eulerangles import euler2mat
from numpy.testing import assert_allclose, assert_array_equal

from undula.errors import UndulaError
from undula.signals import Grid, from_array, read

AFFINE = nibabel.affines.from_matvec(euler2mat(0.3, 0.1, -0.2) * [-0.8, 0.9, 2.4], [90, -120, 7])


@pytest.fixture
def reread(tmp_path):
    def run(image):
        nibabel.save(image, tmp_path / "in.nii.gz")
        return read(tmp_path / "in.nii.gz")

    return run


@pytest.mark.parametrize("kind", [nibabel.Nifti1Image, nibabel.Nifti2Image])
@pytest.mark.parametrize(
    ("shape", "dtype"),
    [((4, 5), "f8"), ((4, 5, 1), "u1"), ((4, 5, 3, 2), ">i2"), ((4, 5, 3, 1, 3), "c8")],
)
def test_samples_come_back(noise, reread, rewrite, kind, shape, dtype):
    array = noise(shape, np.dtype(dtype).name)
    header = kind.header_class(endianness=">" if ">" in dtype else "<")
    signal = reread(kind(array, AFFINE, header, dtype=array.dtype))
    assert signal.description.time_axes == ((3,) if len(shape) > 3 else ())
    copy = nibabel.load(rewrite(signal, "scan é.NII.GZ"))
    assert type(copy) is kind
    assert_array_equal(np.asarray(copy.dataobj), array, strict=True)
    assert_allclose(copy.affine, AFFINE, atol=1e-5)


def test_colour_voxels_come_back(noise, reread, rewrite):
    colours = noise((4, 5, 2, 3))
    array = colours.view([(name, "u1") for name in "RGB"])[..., 0]
    signal = reread(nibabel.Nifti1Image(array, AFFINE))
    assert_array_equal(signal.samples, colours)
    assert_array_equal(np.asarray(nibabel.load(rewrite(signal, "out.nii")).dataobj), array)


def test_a_scaled_scan_is_in_real_units_and_stored_as_it_was(noise, reread, rewrite):
    stored = noise((4, 5, 6), "int16")
    image = nibabel.Nifti1Image(stored, AFFINE)
    image.header.set_slope_inter(0.3, -1024)
    signal = reread(image)
    assert_allclose(signal.samples[..., 0], stored * np.float64(np.float32(0.3)) - 1024)
    near = (signal.samples + 0.1).astype(np.float32)
    assert_array_equal(signal.description.cast(near), signal.samples, strict=True)
    copy = nibabel.load(rewrite(signal, "out.nii"))
    assert_array_equal(copy.dataobj.get_unscaled(), stored, strict=True)
    assert_array_equal(copy.get_fdata(), signal.samples[..., 0])


def test_resampled_voxels_stay_where_they_were(noise, reread, rewrite):
    image = nibabel.Nifti1Image(noise((4, 5, 6, 3)), None)
    template = np.diag([1.1, 1, 1, 1]) @ AFFINE
    image.set_qform(AFFINE, "scanner")
    image.set_sform(template, "mni")
    image.header["pixdim"][1:5] = (0.8, 0.9, 2.4, 1.5)
    image.header.set_xyzt_units("mm", "sec")
    grid = Grid((8, 2, 3, 2), (-0.25, 2, 0.5, 1), (0.5, 1, 2, 1))
    header = nibabel.load(rewrite(reread(image), "out.nii", grid)).header
    for form, affine in ((header.get_qform(), AFFINE), (header.get_sform(), template)):
        assert_allclose(
            apply_affine(form, (7, 1, 2)), apply_affine(affine, (3.25, 3, 4.5)), atol=1e-4
        )
    assert (header["qform_code"], header["sform_code"]) == (1, 4)
    assert_allclose(header.get_zooms(), (0.4, 0.9, 4.8, 1.5), rtol=1e-6)
    assert (header.get_xyzt_units(), header["toffset"]) == (("mm", "sec"), 1.5)


def test_a_scan_without_an_affine_gets_one_only_when_it_moves(tmp_path, noise, reread, rewrite):
    signal = reread(nibabel.Nifti1Image(noise((4, 5, 6)), None))
    assert nibabel.load(rewrite(signal, "same.nii")).header["sform_code"] == 0
    region = nibabel.load(rewrite(signal, "region.nii", Grid((2, 2, 2), (1, 2, 3), (1, 1, 1))))
    assumed = nibabel.load(tmp_path / "in.nii.gz").affine
    assert_allclose(region.affine[:3, 3], apply_affine(assumed, (1, 2, 3)))


def test_free_text_is_left_behind(noise, reread):
    image = nibabel.Nifti1Image(noise((4, 5, 6)), AFFINE)
    for name in ("descrip", "aux_file", "db_name", "intent_name"):
        image.header[name] = b"Jane Doe"
    image.header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", b"Jane Doe"))
    assert "Jane" not in json.dumps(reread(image).description.to_json())


def test_voxel_sizes_cross_to_tiff_and_back(noise, reread, rewrite):
    image = nibabel.Nifti1Image(noise((5, 6, 7)), AFFINE)
    image.header.set_xyzt_units("micron")
    header = nibabel.load(rewrite(read(rewrite(reread(image), "a.tif")), "b.nii")).header
    assert_allclose(header.get_zooms(), (0.0008, 0.0009, 0.0024), rtol=1e-5)
    assert header.get_xyzt_units()[0] == "mm"


@pytest.mark.parametrize("dtype", ["bool", "float16", "int64"])
def test_an_array_is_written_as_a_scan(noise, rewrite, dtype):
    array = (noise((5, 6, 7)) // 128).astype(dtype)
    copy = nibabel.load(rewrite(from_array(array), "out.nii.gz"))
    assert_array_equal(copy.get_fdata(), array)
    assert_array_equal(copy.affine, np.eye(4))


def test_a_flipped_bit_is_noticed(tmp_path, noise):
    path = tmp_path / "in.nii.gz"
    nibabel.save(nibabel.Nifti1Image(noise((40, 40, 40)), AFFINE), path)
    data = bytearray(path.read_bytes())
    data[-100] ^= 1
    path.write_bytes(data)
    with pytest.raises(UndulaError, match="CRC"):
        read(path)


def test_a_huge_scan_is_refused_from_its_header(tmp_path):
    header = nibabel.Nifti1Header()
    header.set_data_shape((30_000,) * 3)
    (tmp_path / "in.nii").write_bytes(header.binaryblock + bytes(4))
    with pytest.raises(UndulaError, match="over the limit"):
        read(tmp_path / "in.nii")
