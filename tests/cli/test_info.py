"""`info` shows all that a file says, and needs little memory whatever the file claims."""

import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import undula
from undula.storage import container as storage
from undula.storage.container import read_container, write_container

GOLDEN = Path(__file__).parents[1] / "storage" / "golden"


def resized(name, shape, counts=(1, 1), **arrays):
    container = read_container(GOLDEN / f"{name}-v1.und")
    container.header["description"]["shape"] = shape
    container.header["tiling"] = {"counts": counts, "overlaps": [0.5, 0.5]}
    container.arrays.update({key.replace("_", " "): array for key, array in arrays.items()})
    return container


def sparse_labels():
    return resized("labels", (6000, 6000), choices=np.zeros((6000, 6000), np.uint8))


def many_tiles():
    return resized("packed", (4000, 4000), (2000, 2000), tile_networks=np.zeros(2000**2, np.uint8))


def wide_networks():
    container = resized("packed", (64, 64), (4, 4), tile_networks=np.zeros(16, np.uint8))
    container.header["networks"] = [[[1, 1], [1024] * 6]]
    container.arrays["packed weights"] = np.zeros(12_000, np.uint8)
    return container


def many_modules():
    container = resized("packed-siren", (400, 400), (200, 200))
    container.arrays.pop("tile networks", None)
    return container


def wide_module():
    container = resized("packed-siren", (64, 64), packed_weights=np.zeros(12_000, np.uint8))
    container.header["networks"] = [["siren", {"width": 3500, "hidden_layers": 1}]]
    container.arrays.pop("tile networks", None)
    return container


def many_directions():
    container = read_container(GOLDEN / "waves-coded-v1.und")
    container.arrays.update(dict.fromkeys(("steps", "mean"), np.ones(3000, np.float16)))
    return container


def many_corrections():
    return resized("corrected", (2**15, 2**15))


def many_initial_conditions():
    container = read_container(GOLDEN / "waves-coded-v1.und")
    container.header["shape"][:2] = 1000, 1000
    return container


@pytest.mark.parametrize(
    ("make", "status"),
    [
        (sparse_labels, 0),
        (many_tiles, 0),
        (many_corrections, 0),
        (many_initial_conditions, 0),
        (wide_networks, 2),
        (many_modules, 2),
        (wide_module, 2),
        (many_directions, 0),
    ],
)
def test_a_small_file_takes_little_memory(cli, tmp_path, make, status):
    write_container(tmp_path / "a.und", make())
    cli("info", GOLDEN / "packed-siren-v1.und")
    tracemalloc.start()
    result, peak = cli("info", tmp_path / "a.und"), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (result.status, peak < 20e6) == (status, True)


def test_more_directions_than_initial_conditions_are_refused(cli, tmp_path):
    write_container(tmp_path / "a.und", many_directions())
    assert "not a valid" in cli("render", tmp_path / "a.und", "-o", tmp_path / "a.png").err


@pytest.mark.parametrize(
    ("options", "parts", "model"),
    [
        ({}, {"series"}, "a cosine series of"),
        ({"series": False, "epochs": 9}, {"networks"}, "fkan, tiled preset"),
        ({"series": False, "epochs": 9, "max_error": 1}, {"networks", "corrections"}, "plus corr"),
        ({"labels": True}, {"samples"}, "a label for each sample"),
    ],
)
def test_it_says_which_parts_hold_the_bytes(cli, photo, tmp_path, options, parts, model):
    source = photo[..., 0] // 32 if "labels" in options else photo
    (field := undula.fit(source, threads=1, **options)).save(path := tmp_path / "a.und")
    shown, text = cli("info", path, "--json").results[0], cli("info", path).out
    assert shown["shares"] == pytest.approx(field.shares, abs=1e-4)
    assert {part for part, share in field.shares.items() if share} == parts | {"rest"}
    assert 100 < field.shares["rest"] * shown["bytes"] < 400
    assert shown["parameters"] == undula.open(path).parameter_count
    assert model in text
    assert ("tiles" in text, "epochs" in text) == ("networks" in parts,) * 2


def test_a_header_that_expands_to_millions_of_values_is_refused(cli, tmp_path, monkeypatch):
    container = read_container(GOLDEN / "packed-v1.und")
    with monkeypatch.context() as patch:
        patch.setattr(storage, "FREE_VALUES", 10**9)
        write_container(tmp_path / "a.und", replace(container, header={"x": [[]] * 10**6}))
    assert "too many entries" in cli("info", tmp_path / "a.und").err


def test_stored_text_is_shown_as_text(cli, tmp_path):
    name = "Jane Doe\x1b[2J\nquality"
    np.savez(tmp_path / "a.npz", **{name: np.linspace(0, 1, 50)})
    cli("fit", tmp_path / "a.npz", "--epochs", 3)
    assert r'metadata name "Jane Doe\u001b[2J\nquality"' in cli("info", tmp_path / "a.und").out
    assert cli("info", tmp_path / "a.und", "--json").results[0]["metadata"]["name"] == name
