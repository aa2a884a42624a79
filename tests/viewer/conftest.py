"""A real browser, and the page in it as a user would work it."""

import base64
import io
import itertools
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import gaussian_filter

import undula

BROWSERS = "chromium", "chromium-browser", "google-chrome"
FLAGS = (
    "--use-angle=swiftshader",
    "--disable-gpu-rasterization",
    "--disable-background-networking",
    "--disable-quic",
)
"""WebGL runs in software, so that it is alike on every machine."""
SETTLED = """async () => {
    do await new Promise(requestAnimationFrame);
    while (document.querySelector("main").ariaBusy !== "false");
}"""


class Viewer:
    def __init__(self, browser, folder, **context):
        context = {"viewport": {"width": 680, "height": 340}} | context
        self.page, self.folder = browser.new_context(**context).new_page(), folder
        self.complaints, self.names = [], itertools.count()
        self.page.set_default_timeout(60_000)
        self.page.on("console", lambda message: self.complaints.append(message.text))
        self.page.on("pageerror", lambda error: self.complaints.append(str(error)))
        self.page.on("dialog", lambda dialog: self.complaints.append(dialog.message))
        self.page.on("request", self._check_request)

    def _check_request(self, request):
        if not request.is_navigation_request() or not request.url.startswith("file:"):
            self.complaints.append(f"It asked for {request.url}")

    def show(self, source, **options):
        path = self.folder / f"{next(self.names)}.html"
        undula.export_html(source, path, **options)
        return self.open(path)

    def open(self, path):
        self.page.goto(path.as_uri())
        return self.settle()

    def settle(self):
        self.page.evaluate(SETTLED)
        return self

    def control(self, label):
        return self.page.get_by_label(label, exact=True)

    def set(self, settings):
        """Numbers go into boxes, names into menus, and True ticks a box or picks a button."""
        for label, value in settings.items():
            if value is True:
                self.control(label).dispatch_event("click")
            elif isinstance(value, str):
                self.control(label).select_option(value)
            else:
                self.control(label).fill(repr(float(value)))
                self.control(label).blur()
        return self.settle()

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)
        return self.settle()

    def text(self, selector):
        return self.page.locator(selector).inner_text()

    def canvas(self):
        """RGBA, with the colours weighted by alpha."""
        url = self.page.evaluate("document.querySelector('main canvas').toDataURL()")
        pixels = np.array(Image.open(io.BytesIO(base64.b64decode(url.split(",")[1]))), float)
        pixels[..., :3] *= pixels[..., 3:] / 255
        return pixels

    def box(self):
        """Where the picture lies in the canvas: rows, then columns."""
        left, top, width, height = self.page.locator(".backdrop").evaluate(
            "e => [e.offsetLeft, e.offsetTop, e.offsetWidth, e.offsetHeight]"
        )
        return slice(top, top + height), slice(left, left + width)

    def picture(self):
        return self.canvas()[self.box()]

    def point_at(self, row, column):
        """At a pixel of the picture. Returns the value that the page reads there."""
        (rows, columns), stage = self.box(), self.page.locator("main").bounding_box()
        x, y = stage["x"] + columns.start + column, stage["y"] + rows.start + row
        self.page.mouse.move(x + 0.5, y + 0.5)
        return self.settle().text("#value")


@pytest.fixture(scope="session")
def released():
    """Gives the path of a file that an earlier release wrote. Those need no fitting."""
    return lambda name: Path(__file__).parents[1] / "storage" / "golden" / f"{name}.und"


@pytest.fixture(scope="session")
def fitted():
    return lambda source, **options: undula.fit(source, threads=1, **options).numpy()


@pytest.fixture(scope="session")
def waves():
    """Gives smooth float32 noise of a shape, from about -1 to 1."""

    def make(*shape, seed=0):
        noise = gaussian_filter(np.random.default_rng(seed).normal(size=shape), 1)
        return (noise / np.abs(noise).max()).astype(np.float32)

    return make


@pytest.fixture(scope="package")
def browser():
    if not (path := next(filter(None, map(shutil.which, BROWSERS)), None)):
        reason = f"The viewer's tests need a browser on PATH: one of {', '.join(BROWSERS)}."
        (pytest.fail if os.environ.get("UNDULA_NEEDS_BROWSER") else pytest.skip)(reason)
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield (started := playwright.chromium.launch(executable_path=path, args=FLAGS))
        started.close()


@pytest.fixture(scope="package")
def _shared_viewer(browser, tmp_path_factory):
    return Viewer(browser, tmp_path_factory.mktemp("pages"))


@pytest.fixture
def viewer(_shared_viewer):
    """Every test also checks that the console stays empty and that nothing is fetched."""
    _shared_viewer.complaints.clear()
    yield _shared_viewer
    assert _shared_viewer.complaints == []


@pytest.fixture
def new_viewer(browser, tmp_path):
    """Makes one with Playwright's options for a context, as for a phone."""
    made = []
    yield lambda **context: made.append(Viewer(browser, tmp_path, **context)) or made[-1]
    for each in made:
        each.page.context.close()
        assert each.complaints == []
