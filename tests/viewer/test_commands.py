"""`undula export` to a page, and `undula view`. These need no browser."""

import tempfile
import webbrowser
from pathlib import Path

import numpy as np
import pytest

import undula
from undula.export.viewer import page
from undula.fields.field import Field
from undula.fields.frame import Frame
from undula.fields.tiled import TiledFKAN
from undula.fields.tiling import Tiling
from undula.kernels.network import Network
from undula.signals import Description


@pytest.fixture
def stored(released):
    return released("0.1.0/picture")


def test_a_page_replaces_a_file_only_by_force_and_never_an_input(cli, stored, tmp_path):
    (output := tmp_path / "a.html").write_text("mine")
    assert "--force" in cli("export", stored, "-o", output).err
    assert (
        "is an input" in cli("export", stored, "-o", output, "--force", "--reference", output).err
    )
    assert output.read_text() == "mine"
    (result,) = cli("export", stored, "-o", output, "--force", "--json").results
    assert result["bytes"] == len(first := output.read_bytes())
    undula.export_html(stored, output)
    assert output.read_bytes() == first
    assert b"://" not in first


@pytest.mark.parametrize("opens", [True, False])
def test_view_opens_a_private_page_or_says_where_it_is(cli, stored, monkeypatch, tmp_path, opens):
    asked = []
    monkeypatch.setattr(webbrowser, "open", lambda url: asked.append(url) or opens)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    ran = cli("view", stored)
    written = Path(ran.out.strip())
    assert (ran.status, asked, "No browser" in ran.err) == (0, [written.as_uri()], not opens)
    assert written.parent.stat().st_mode & 0o077 == 0
    assert undula.view(stored).read_bytes() == written.read_bytes()


def test_a_field_too_large_for_a_page_is_refused_before_it_is_decoded(cli, tmp_path):
    shape = 1500, 1500, 1500
    model = TiledFKAN(Tiling.whole(shape), [Network((0, 0, 0), (), 1)], np.zeros(1, np.float32))
    frame = Frame(Description("array", shape, 1, None, "float32"), np.zeros(1), np.ones(1))
    Field(frame, model).save(tmp_path / "vast.und")
    ran = cli("export", tmp_path / "vast.und", "-o", tmp_path / "vast.html")
    assert (ran.status, f"over the limit of {page.MAX_VALUES:,}" in ran.err) == (2, True)
    assert [path.name for path in tmp_path.iterdir()] == ["vast.und"]


@pytest.mark.parametrize("reference", [np.zeros((20, 25, 3), "u1"), np.zeros((20, 24, 3), "u2")])
def test_a_reference_of_another_size_or_depth_is_refused(stored, tmp_path, reference):
    with pytest.raises(undula.UndulaError, match="give the source that it was fitted to"):
        undula.export_html(stored, tmp_path / "a.html", reference=reference)


def test_what_is_no_field_or_no_form_is_refused(cli, stored, tmp_path):
    with pytest.raises(undula.UndulaError, match="is no field"):
        undula.export_html(np.zeros((3, 3)), tmp_path / "a.html")
    assert "use .html or .onnx" in cli("export", stored, "-o", tmp_path / "a.png").err
    ran = cli("export", stored, "-o", tmp_path / "a.onnx", "--reference", stored)
    assert "Only a page shows a reference" in ran.err
