"""The file: what is stored opens, and what is damaged never does."""

import errno
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import undula
from undula.storage.container import Container, read_container, write_container
from undula.waves.latent import LatentImage

GOLDEN = Path(__file__).parent / "golden"
WHOLE = GOLDEN / "tiled-v1.und"
CODED = ["packed", "packed-siren", "packed-shape", "corrected", "patched", "labels"]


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


@pytest.mark.parametrize("name", CODED)
def test_coded_golden_files_decode_to_the_same_weights(name):
    field, expected = undula.load(GOLDEN / f"{name}-v1.und"), np.load(GOLDEN / f"{name}-v1.npz")
    weights = torch.cat([weight.flatten() for weight in field.parameters()])
    np.testing.assert_array_equal(weights.detach(), expected["weights"])
    assert np.mean(field.render() != expected["samples"]) < 0.002


def test_coded_golden_initial_conditions_are_the_same():
    latent = LatentImage.load(GOLDEN / "waves-coded-v1.und").initial_conditions
    np.testing.assert_array_equal(latent, np.load(GOLDEN / "waves-coded-v1.npy"))


@pytest.mark.parametrize("name", ["tiled", *CODED])
def test_loading_and_saving_loses_nothing(name, tmp_path):
    (before := undula.load(GOLDEN / f"{name}-v1.und")).save(tmp_path / "a.und")
    after = undula.load(tmp_path / "a.und")
    assert (before.report, before.description) == (after.report, after.description)
    torch.testing.assert_close(before.state_dict(), after.state_dict(), atol=0, rtol=0)
    np.testing.assert_array_equal(before.render(), after.render())


@settings(max_examples=150)
@given(st.sampled_from(CODED), st.data())
def test_arrays_that_lie_under_a_good_checksum_never_crash(tmp_path_factory, name, data):
    container, path = (
        read_container(GOLDEN / f"{name}-v1.und"),
        tmp_path_factory.getbasetemp() / "lie.und",
    )
    key = data.draw(
        st.sampled_from([k for k, a in container.arrays.items() if a.dtype.kind in "iu" and a.size])
    )
    array = container.arrays[key].ravel()
    array[at := data.draw(st.integers(0, len(array) - 1))] ^= data.draw(st.integers(1, 127))
    container.arrays[key] = data.draw(st.sampled_from([container.arrays[key], array[:at]]))
    write_container(path, container)
    try:
        field = undula.load(path)
    except undula.UndulaError:
        return
    assert field.render().shape[:2] == field.description.shape[:2]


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
