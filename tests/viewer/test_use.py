"""Working the page by mouse, keyboard and touch; sound; and what it says when it cannot draw."""

import numpy as np
import pytest
import soundfile
import xarray

import undula

RECORD_SOUND = """{
    const start = AudioBufferSourceNode.prototype.start;
    AudioBufferSourceNode.prototype.start = function (when, offset) {
        const { buffer, playbackRate } = this;
        const channels = [0, 1].map((n) => [...buffer.getChannelData(n)]);
        window.played = { channels, offset, rate: buffer.sampleRate * playbackRate.value };
        start.call(this, when, offset);
    };
}"""


@pytest.fixture(scope="module")
def picture(fitted, photo):
    return fitted(photo[:40, :48])


def text_of(pixel):
    return ", ".join(map(str, pixel))


def zoom_of(viewer):
    return float(viewer.control("Zoom").input_value())


def test_the_mouse_reads_pans_and_zooms_about_the_pointer(viewer, picture):
    viewer.show(picture).set({"Zoom": 1})
    for row, column in [(0, 0), (17, 30), (39, 47)]:
        assert viewer.point_at(row, column) == text_of(picture[row, column])
    assert viewer.point_at(-1, 0) == ""
    before, mouse = viewer.box(), viewer.page.mouse
    mouse.down(), viewer.point_at(9, 20), mouse.up()
    assert [now.start - then.start for now, then in zip(viewer.box(), before, strict=True)] == [
        10,
        20,
    ]
    viewer.point_at(5, 7), mouse.wheel(0, -250), mouse.wheel(0, -250)
    viewer.page.wait_for_function("document.querySelector('[aria-label=Zoom]').value > 2.7")
    row, column = map(float, viewer.settle().text("#place").split()[2::4])
    assert (row, column) == pytest.approx((5, 7), abs=0.5)


def test_the_keyboard_reaches_every_sample_slice_and_plane(viewer, fitted, waves):
    field = fitted((100 * waves(6, 10, 12)).astype(np.int16), max_error=0)
    viewer.show(field).press("Tab", "1", "+", "+", "+", "-")
    assert zoom_of(viewer) == 4
    viewer.press("1", "Shift+ArrowRight", "Shift+ArrowUp", "PageUp")
    assert viewer.text("#place") == "axis 1 4 \xb7 axis 2 7"
    assert viewer.text("#value") == str(field[4, 4, 7])
    assert viewer.press("p", "1").picture().shape[:2] == (6, 12)
    assert zoom_of(viewer.press("0")) > 20
    viewer.press("1").page.keyboard.press(" ")
    viewer.page.wait_for_function("document.querySelector(`[aria-label='axis 1']`).value > 5")
    stopped = viewer.press(" ").control("axis 1").input_value()
    viewer.page.wait_for_timeout(250)
    assert viewer.control("axis 1").input_value() == stopped


def test_fingers_read_pan_and_pinch_on_a_phone(new_viewer, picture):
    screen = {"viewport": {"width": 320, "height": 520}, "device_scale_factor": 2}
    phone = new_viewer(**screen, has_touch=True, is_mobile=True).show(picture).set({"Zoom": 2})
    assert phone.page.evaluate("document.documentElement.scrollWidth") == 320
    drawn = phone.canvas()
    drawn = drawn[drawn[..., 3] > 0, :3].reshape(160, 192, 3)  # Two pixels to each of the page's.
    assert np.abs(drawn - picture.render(4)).max() <= 2
    session = phone.page.context.new_cdp_session(phone.page)

    def touch(start, end):
        for kind, places in ("touchStart", start), ("touchMove", end), ("touchEnd", []):
            points = [{"x": x, "y": y, "id": n} for n, (x, y) in enumerate(places)]
            session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
        return phone.settle()

    before = phone.box()[1].start
    assert touch([(150, 170)], [(180, 170)]).box()[1].start == before + 30
    assert phone.text("#value").count(",") == 2
    assert zoom_of(touch([(140, 170), (180, 170)], [(100, 170), (220, 170)])) == pytest.approx(6)


@pytest.mark.parametrize("networks", [False, True])
def test_a_sound_is_drawn_and_played(new_viewer, fitted, released, tmp_path, networks):
    tones = np.sin(np.arange(3000)[:, None] * [0.05, 0.31]) * np.linspace(0.1, 0.9, 3000)[:, None]
    soundfile.write(tmp_path / "tones.wav", tones, 4000, "PCM_16")
    field = undula.open(released("0.1.0/sound")) if networks else fitted(tmp_path / "tones.wav")
    samples, rate = field.render(), field.description.metadata["rate"]
    (viewer := new_viewer()).page.add_init_script(RECORD_SOUND)
    viewer.show(field)

    # The first lane's ink follows the curve: a pixel is ink if it is bluer than it is red.
    viewer.press(*"+" * (5 if networks else 8))
    drawn = viewer.canvas()
    ink = (drawn[..., 2] - drawn[..., 0])[: (len(drawn) - 28) // 2].clip(0) ** 2
    span, width = len(samples) / (32 if networks else 256), ink.shape[1]
    times = (len(samples) - 1) / 2 + span * ((np.arange(width) + 0.5) / width - 0.5)
    low, high = samples[:, 0].min().item(), samples[:, 0].max().item()
    values = field(times[:, None])[:, 0]
    rows = len(ink) * (0.5 - 0.84 * (values - (low + high) / 2) / (high - low))
    drawn_rows = (np.arange(len(ink)) + 0.5) @ ink / ink.sum(0).clip(1)
    assert np.quantile(np.abs(drawn_rows - rows), 0.9) < 1
    read = [float(text) for text in viewer.text("#value").split("|")]
    assert read == pytest.approx(field([(len(samples) - 1) / 2]), abs=(high - low) / 1000)

    played = viewer.press("Enter", " ").page.evaluate("played")
    assert (played["rate"], played["offset"] > 0) == (rate, True)
    full = np.iinfo(samples.dtype).max
    np.testing.assert_allclose(np.transpose(played["channels"]), samples / full, atol=1e-4)
    viewer.page.get_by_role("button", name="Play").wait_for()  # It ends by itself.


def test_names_and_metadata_stay_text(viewer, waves, tmp_path):
    markup = "</script><img src=x onerror=alert(1)><!--<script>{{ 1 }}"
    variables = {
        name: ((markup, "x"), waves(8, 9), {"units": markup}) for name in (markup[2:], "b")
    }
    dataset = undula.fit(xarray.Dataset(variables, attrs={markup: markup}), threads=1)
    dataset.save(path := tmp_path / "<b>a&amp;.und")
    viewer.show(path).point_at(50, 50)
    assert viewer.page.title() == viewer.text("h1") == path.name
    assert markup[2:] in viewer.control("Variable").locator("option").all_text_contents()
    for part in "#place", "#value", "#scale", "#facts":
        assert markup in viewer.page.locator(part).text_content()
    assert viewer.page.locator("img, b").count() == 0


def test_a_browser_without_webgl2_gets_a_message(new_viewer, picture):
    viewer = new_viewer()
    viewer.page.add_init_script("HTMLCanvasElement.prototype.getContext = () => null")
    assert "offers no WebGL2" in viewer.show(picture).text("[role=alert]")
