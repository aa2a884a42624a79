import json
from html.parser import HTMLParser

import numpy as np
import pytest
from PIL import Image

import undula
from undula.fields.metrics import psnr
from undula.fitting.inputs import SignalInput

BUDGET = "--models", "fkan,siren", "--params", 600, "--epochs", 5


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text, self.addresses = set(), "", []
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.fixture
def picture(photo, tmp_path):
    Image.fromarray(photo[:24, :32]).save(tmp_path / "a.png")
    return tmp_path / "a.png"


def reused(run):
    return [record["reused"] for record in run.results[0]["results"][:-1]]


def test_the_report_holds_the_scores_of_the_saved_files(cli, photo, picture, tmp_path):
    odd, out = tmp_path / "<script>$x^$&amp;{{7}}.png", tmp_path / "out"
    Image.fromarray(photo[40:64, :32]).save(odd)
    run = cli("compare", picture, odd, "-o", out, *BUDGET)
    assert run.status == 0
    document, page = json.loads((out / "results.json").read_text()), Page(out / "index.html")
    for index, row in enumerate(document["tables"]["signals"][:2]):
        records = [entry["results"][index] for entry in document["inputs"]]
        scores = [
            psnr(np.array(Image.open(path)), undula.load(out / record["output"]).render())
            for path, record in zip((picture, odd), records, strict=True)
        ]
        cell = f"{np.mean(scores):.2f} ± {np.std(scores, ddof=1):.2f}"
        assert row["psnr"]["mean"] == pytest.approx(np.mean(scores))
        assert cell in page.text
        assert cell in run.out
    assert [row["model"] for row in document["tables"]["signals"]] == ["fkan", "siren", "dct"]
    assert all(r["parameters"] <= 600 for entry in document["inputs"] for r in entry["results"])
    assert odd.name in page.text
    assert "script" not in page.tags
    assert all(address.startswith(("data:", "#")) for address in page.addresses)


def test_it_resumes_and_reuses_only_the_same_trials(cli, photo, picture, tmp_path, monkeypatch):
    command, fit = (
        ("compare", picture, "-o", tmp_path / "out", "--json", *BUDGET),
        SignalInput.fit,
    )

    def press_ctrl_c(_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(
            SignalInput,
            "fit",
            lambda self, progress: fit(
                self, press_ctrl_c if self.options.model == "siren" else progress
            ),
        )
        assert cli(*command).status == 130
    assert not (tmp_path / "out/index.html").exists()
    assert reused(cli(*command)) == [True, False]

    next((tmp_path / "out/fits").glob("fkan*.und")).write_bytes(b"damaged")
    assert reused(cli(*command)) == [False, True]

    refused = cli(*command, "--seed", 1)
    assert (refused.status, "--force" in refused.err) == (2, True)
    assert reused(cli(*command, "--seed", 1, "--force")) == [False, False]
    Image.fromarray(photo[1:25, :32]).save(picture)
    assert reused(cli(*command, "--force")) == [False, False]


def test_every_kind_of_signal_gets_its_views(cli, tmp_path):
    rng = np.random.default_rng(0)
    gappy = rng.random((6, 12, 12))
    gappy[3, 3] = np.nan
    arrays = {
        "line": np.exp(1j * np.arange(300) / 9),
        "volume": gappy,
        "flat": np.zeros((12, 12), np.uint8),
        "ball": np.square(np.indices((12, 12, 12)) - 5.3).sum(0) < 20,
    }
    for name, array in arrays.items():
        np.save(tmp_path / f"{name}.npy", array)
    run = cli("compare", tmp_path, "-o", tmp_path / "out", "--models", "siren", "--epochs", 10)
    assert run.status == 0, run.err
    text = Page(tmp_path / "out/index.html").text
    assert all(word in text for word in ("Close view", "Crops", "Surfaces", "IoU", "1 exact"))


@pytest.mark.parametrize("more", [["--models", "nerf"], ["--models", "siren:tanh"], ["none.png"]])
def test_mistakes_show_before_anything_is_written(cli, picture, tmp_path, more):
    run = cli("compare", "-o", tmp_path / "out", picture, *more)
    assert (run.status, run.err.count("\n")) == (2, 1)
    assert not (tmp_path / "out").exists()
