"""Damaged files under a good checksum are refused, or give finite values in bounded memory.

Numba checks no index, so after a change to a kernel, also run this with NUMBA_BOUNDSCHECK=1.
"""

import copy
import tracemalloc

import numpy as np
import pytest

import undula
from undula.fields.series import model
from undula.storage.container import Container, read_container, write_container

VALUES = [0, 1, 2, 3, 4, 5, 8, 64, 255, 256, 4096, -1, 2**31, 10**30, 0.5, None, True, "1", [], {}]
MOST_MEMORY = 400 << 20


@pytest.fixture(scope="module")
def originals(texture, discs, tmp_path_factory):
    path, found = tmp_path_factory.mktemp("damage") / "a.und", {}
    palette = np.random.default_rng(0).random((300, 1))[(texture((60, 60), 0) * 40).astype(int)]
    for name, (array, options) in {
        "line": (texture((3000, 1), 9), {"psnr": 50}),
        "smooth": (texture((30, 41, 3)), {"max_error": 0.01}),
        "sharp": (discs((70, 66))[..., None], {"psnr": 45}),
        "five axes": (texture((5, 3, 6, 2, 7, 1), 1), {}),
        "samples": (texture((12, 13, 1), 0), {"max_error": 0}),
        "palette": (palette, {"max_error": 0, "labels": False}),
        "sum": (texture((20, 25, 1), 1), {"epochs": 2}),
    }.items():
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("undula.fields.series.layout.CHUNK_VALUES", 2000)
            field = undula.fit(array, channel_axis=-1, threads=1, **options).numpy()
        field.save(path)
        found[name] = read_container(path)
        if name == "sharp":
            field.with_weights(field.model.weights + 1e-3).save(path)
            found["trained"] = read_container(path)
    return found


def damage_header(header, rng):
    entry = header.get("series") or header["samples"]
    entry, key = (
        (entry, rng.choice(sorted(entry)))
        if rng.random() < 0.8
        else (header["description"], "shape")
    )
    value = copy.copy(VALUES[rng.integers(len(VALUES))])
    if isinstance(entry[key], list) and entry[key] and rng.random() < 0.9:
        entry[key][rng.integers(len(entry[key]))] = value
    else:
        entry[key] = not entry[key] if isinstance(entry[key], bool) else value


def damage_array(array, rng):
    flat, how = array.ravel().copy(), rng.integers(7)
    if how == 0 or not flat.size:
        return flat[: rng.integers(flat.size + 1)]
    if how == 1:
        return np.resize(array, rng.integers(0, 5, rng.integers(4)))
    if how == 2:
        return array.astype(rng.choice(["u1", "i8", "f8", "c8", "?"]))
    if how == 3:
        return np.full_like(array, rng.choice([0, 1, 255]))
    at = rng.integers(flat.size, size=rng.choice([1, 3, flat.size]))
    if array.dtype.kind == "f":
        flat[at] = rng.choice([0, -1, 1, 1e-40], len(at)) * min(
            np.finfo(array.dtype).max.item(), 1e300
        )
    else:
        flat[at] = rng.integers(256, size=len(at))
    return flat.reshape(array.shape)


def use(path):
    """Whether it opens. If so, a corner of it must be finite in every way that it is read."""
    try:
        field = undula.open(path)
    except undula.UndulaError:
        return False
    shape = field.description.shape
    region = [(0, min(size, 70)) for size in shape]
    assert field.parameter_count >= 0
    try:
        corner = field.render(region=region)
        enlarged = field.render(1.5, region=[(0, min(size, 4)) for size in shape])
        value = field(np.full(len(shape), 0.3))
    except undula.UndulaError as error:
        assert "correction" in str(error)  # noqa: PT017
        return False
    assert np.isfinite(corner).all()
    assert np.isfinite(enlarged).all()
    assert not np.isnan(value).any()
    return True


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    "name", ["line", "smooth", "sharp", "five axes", "samples", "palette", "sum", "trained"]
)
def test_a_damaged_file_is_refused_or_finite(originals, name, tmp_path):
    original, path, opened = originals[name], tmp_path / "a.und", 0
    own = [key for key in original.arrays if key not in ("offset", "scale")]
    own = [key for key in own if name != "sum" or key == "basis" or "terms" in key]
    for seed in range(80):
        rng = np.random.default_rng(seed)
        header, arrays = copy.deepcopy(original.header), dict(original.arrays)
        for _ in range(rng.integers(1, 3)):
            if rng.random() < 0.4:
                damage_header(header, rng)
            else:
                key = rng.choice(own).item()
                arrays[key] = damage_array(original.arrays[key], rng)
        try:
            write_container(path, Container(original.kind, header, arrays))
        except undula.UndulaError:  # A cast made it infinite.
            continue
        opened += use(path)
    assert 5 < opened < 75


def claiming(original, shape, chunks, data, **entries):
    """A file of one channel in which every chunk has the same bytes."""
    header, count, zeros = copy.deepcopy(original.header), np.prod(chunks), [0] * len(shape)
    header["description"] |= {"shape": shape, "channel_axis": None, "time_axes": []}
    header["series"] |= {
        "chunks": chunks,
        "windows": zeros,
        "orders": [1] * len(shape),
        "slopes": zeros,
    } | entries
    arrays = dict(original.arrays) | {
        "coded terms": np.frombuffer(data * count, np.uint8),
        "terms lengths": np.full(count - 1, len(data), np.uint32),
    }
    return Container("series", header, arrays)


def test_any_bytes_decode_under_any_layout(originals, tmp_path):
    opened = 0
    for seed in range(200):
        rng = np.random.default_rng(seed)
        axes, sharp = rng.integers(1, 5), bool(seed % 2)
        shape = rng.integers(1, [0, 900, 70, 20, 10][axes], axes).tolist()
        lengths = rng.choice([1, 4, 8, 16, 64] if sharp else [1, 2, 3, 7, 16, 256], axes).tolist()
        data = rng.bytes(rng.choice([1, 30, 3000])) if seed % 5 else bytes([seed % 3 * 127] * 99)
        chunks, slopes = (
            rng.choice([1, 1, 2], axes).tolist(),
            rng.choice([0, 99, 256], axes).tolist(),
        )
        entries = {"lengths": lengths, "sharp": sharp, "slopes": slopes}
        entries["orders"] = rng.integers(1, 2 if sharp else 5, axes).tolist()
        write_container(
            path := tmp_path / "a.und", claiming(originals["line"], shape, chunks, data, **entries)
        )
        opened += use(path)
    assert opened > 60


@pytest.mark.parametrize(
    ("shape", "chunks", "lengths", "data"),
    [
        ([2048, 4096], [1, 1], [1, 1], b"\1"),
        ([2**15, 2**15], [1, 1], [16, 16], b"\1"),
        ([2**30], [2**8], [1], b"\1"),
        ([2**12, 2**12], [2**12, 2**12], [1, 1], b""),
    ],
)
def test_a_small_file_cannot_claim_much_memory(originals, shape, chunks, lengths, data, tmp_path):
    container = claiming(originals["line"], shape, chunks, data, lengths=lengths)
    container.arrays["coded terms"] = container.arrays["coded terms"][:5000]
    write_container(path := tmp_path / "a.und", container)
    tracemalloc.start()
    try:
        undula.open(path)[(0,) * len(shape)]
    except undula.UndulaError as error:
        assert "series" in str(error)  # noqa: PT017
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < MOST_MEMORY


def test_decoded_terms_are_kept_within_a_limit(originals, tmp_path, monkeypatch):
    monkeypatch.setattr(model, "CACHED_BYTES", 1 << 18)
    container = claiming(originals["line"], [64 * 4096], [64], b"\0", lengths=[64])
    write_container(path := tmp_path / "a.und", container)
    field = undula.open(path)
    field[:10]
    tracemalloc.start()
    assert field.render().any()
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 2 * model.CACHED_BYTES
