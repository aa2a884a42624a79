"""The file: what is stored opens, and what is damaged never does."""

import errno
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import undula
from undula.storage.container import Container, read_container, write_container
from undula.waves.latent import LatentImage

GOLDEN = Path(__file__).parent / "golden"
WHOLE = GOLDEN / "tiled-v1.und"


def test_the_golden_file_renders_as_it_did():
    rendered, expected = undula.load(WHOLE).render(1.5), np.load(GOLDEN / "tiled-v1.npy")
    assert np.abs(rendered.astype(int) - expected).max() <= 1
    assert np.mean(rendered != expected) < 0.01


@pytest.mark.parametrize("name", ["siren", "fkan-paper", "shape"])
def test_the_other_golden_fields_give_the_values_they_did(name):
    points, values = np.load(GOLDEN / f"{name}-v1.npz").values()
    field = undula.load(GOLDEN / f"{name}-v1.und")
    np.testing.assert_allclose(field(points).detach(), values, atol=1e-3 * np.ptp(values))


def test_the_golden_hidden_waves_image_decodes_as_it_did():
    decoded = LatentImage.load(GOLDEN / "waves-v1.und").decode()
    assert np.abs(decoded.astype(int) - np.load(GOLDEN / "waves-v1.npy")).max() <= 1


def test_loading_and_saving_loses_nothing(tmp_path):
    undula.load(WHOLE).save(tmp_path / "a.und")
    before, after = read_container(WHOLE), read_container(tmp_path / "a.und")
    assert before.header == after.header
    np.testing.assert_equal(before.arrays, after.arrays)


@settings(max_examples=200)
@given(st.data())
def test_any_damage_gives_a_clear_error(tmp_path_factory, data):
    content, path = bytearray(WHOLE.read_bytes()), tmp_path_factory.getbasetemp() / "damaged.und"
    at = data.draw(st.integers(0, 30) | st.integers(0, len(content) - 1))
    match data.draw(st.sampled_from(["flip", "cut", "insert", "append"])):
        case "flip":
            content[at] ^= data.draw(st.integers(1, 255))
        case "cut":
            del content[at:]
        case "insert":
            content.insert(at, 1)
        case "append":
            content.append(0)
    path.write_bytes(content)
    with pytest.raises(undula.UndulaError, match=r"damaged\.und"):
        undula.load(path)


@pytest.mark.parametrize(
    ("section", "entry"),
    [
        ("description", {"shape": [10**9, 10**9]}),
        ("description", {"dtype": "object"}),
        ("description", {"channels": 1}),
        ("tiling", {"counts": [10**9, 1]}),
        ("tiling", {"counts": [1, 1]}),
        ("tiling", {"overlaps": [1e9, 0]}),
        ("networks", [[[1, 1], [10**9]]] * 9),
        ("networks", []),
    ],
)
def test_a_header_that_lies_is_refused(section, entry, tmp_path):
    container = read_container(WHOLE)
    value = container.header[section] | entry if isinstance(entry, dict) else entry
    write_container(
        tmp_path / "a.und", replace(container, header=container.header | {section: value})
    )
    with pytest.raises(undula.UndulaError):
        undula.load(tmp_path / "a.und")


def test_newer_files_ask_for_an_upgrade(tmp_path):
    content = WHOLE.read_bytes()
    (tmp_path / "version.und").write_bytes(content[:4] + b"\x63\x00" + content[6:])
    write_container(tmp_path / "kind.und", Container("splats", {}, {}))
    for name in ("version.und", "kind.und"):
        with pytest.raises(undula.UndulaError, match="upgrade"):
            undula.load(tmp_path / name)


def test_nan_is_never_saved(tmp_path):
    field = undula.load(WHOLE)
    field.weights.data[5] = np.nan
    with pytest.raises(undula.UndulaError, match="finite"):
        field.save(tmp_path / "a.und")
    assert not list(tmp_path.iterdir())


def test_a_full_disk_leaves_the_old_file_whole(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    (path := tmp_path / "a.und").write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(undula.UndulaError, match="No space"):
        undula.load(WHOLE).save(path)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]
