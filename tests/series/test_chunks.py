"""Signals of many chunks, and large ones. "Large" is made small here."""

import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import undula
from undula.fields import sampled
from undula.fields.series import model
from undula.fields.series.chunks import decode_corrections, encode_corrections
from undula.fitting.series import encoder, runner
from undula.signals import windows

pytestmark = pytest.mark.usefixtures("small_chunks")
OPTIONS = [{}, {"psnr": 60}, {"max_error": 0.004}, {"max_error": 0}, {"size": 3000}]
SHRUNK = """
import sys
from undula.cli import main
from undula.fields.series import layout
from undula.signals import windows
layout.CHUNK_VALUES, windows.HELD_VALUES, windows.BLOCK_VALUES = 3000, 1000, 8000
sys.exit(main(sys.argv[1:]))
"""


@pytest.fixture
def large(monkeypatch):
    monkeypatch.setattr(windows, "HELD_VALUES", 1000)
    monkeypatch.setattr(windows, "BLOCK_VALUES", 8000)


@pytest.fixture(params=["smooth", "sharp"])
def plane(request, texture, discs):
    made = texture((150, 131)) if request.param == "smooth" else discs((150, 131))
    return made.astype(np.float32)


@pytest.fixture
def source(texture, tmp_path):
    np.save(path := tmp_path / "a.npy", texture((150, 131)).astype(np.float32))
    return path


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_bytes_do_not_depend_on_threads(plane, saved, options):
    assert saved(plane, threads=1, **options).data == saved(plane, threads=3, **options).data


@pytest.mark.parametrize("options", [{"psnr": 50}, {"max_error": 0.004}], ids=str)
@pytest.mark.parametrize("scale", [0.5, 1, 2])
def test_a_region_decodes_only_its_chunks(plane, saved, options, scale, monkeypatch):
    field, decoded, decode = saved(plane, **options), set(), model.decode
    monkeypatch.setattr(model, "decode", lambda *args: decoded.add(args[1]) or decode(*args))
    assert field.parameter_count > 100
    assert not decoded
    part, some = field.render(scale, region=[(0, 10), (2, 12)]), len(decoded)
    whole = field.render(shape=(int(150 * scale), round(131 * scale)))
    assert 0 < some <= len(decoded) / 2
    if scale >= 1:
        np.testing.assert_array_equal(part, whole[: 10 * scale, 2 * scale : 12 * scale])


@pytest.mark.usefixtures("large")
@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_a_large_signal_keeps_every_promise(plane, saved, options, tmp_path):
    plane[40:60, 50:90] = np.nan
    np.save(tmp_path / "a.npy", plane)
    field = saved(tmp_path / "a.npy", **options)
    errors = abs(field.render() - plane.astype(float))
    np.testing.assert_array_equal(np.isnan(errors), np.isnan(plane))
    if "size" in options:
        assert 0.95 * options["size"] <= len(field.data) <= options["size"]
    elif "max_error" in options:
        assert np.nanmax(errors) <= options["max_error"]
    else:
        peak = np.nanmax(plane) - np.nanmin(plane)
        assert np.nanmean(errors**2) <= peak**2 * 10 ** (-options.get("psnr", 40) / 10)


@pytest.mark.parametrize("side", [(150, 131), (67, 2, 33), (4099,)])
def test_a_large_field_gives_the_same_values_a_page_at_a_time(texture, saved, side, monkeypatch):
    whole, paged = (saved(texture(side), max_error=0.01) for _ in range(2))
    points = np.random.default_rng(0).uniform(-1, side, (3000, len(side)))
    expected = whole(points), whole.render(1.5), whole.render(0.3)
    for name, count in {"HELD_VALUES": 1000, "PAGE_VALUES": 500, "CACHED_VALUES": 4000}.items():
        monkeypatch.setattr(sampled, name, count)
    for found, wanted in zip(
        (paged(points), paged.render(1.5), paged.render(0.3)), expected, strict=True
    ):
        np.testing.assert_allclose(found, wanted, atol=1e-12)


class Killed(BaseException):
    pass


@pytest.mark.usefixtures("large")
@pytest.mark.parametrize("flags", [[], ["--max-error", 0.004], ["--size", 3000]], ids=str)
def test_a_killed_fit_resumes_to_the_same_bytes(source, cli, flags, tmp_path, monkeypatch):
    code, calls, flags = encoder.ChunkJob.code, [], [*flags, "--threads", 1, "--json"]

    def counted(*arguments):
        calls.append(None)
        if len(calls) == last:
            raise Killed
        return code(*arguments)

    monkeypatch.setattr(runner, "CHUNKS_EACH", 2)
    monkeypatch.setattr(encoder.ChunkJob, "code", counted)
    last = 0
    cli("fit", source, *flags, "-o", tmp_path / "b.und")
    last, calls[:] = len(calls), []
    with pytest.raises(Killed):
        cli("fit", source, *flags)
    (path,) = tmp_path.glob(".*.resume")
    path.write_bytes(path.read_bytes()[:-20])
    assert cli("fit", source, *flags).results[0]["resumed"] >= last - 4
    assert len(calls) <= last + 4
    assert (tmp_path / "a.und").read_bytes() == (tmp_path / "b.und").read_bytes()
    assert not path.exists()


@pytest.mark.usefixtures("large")
def test_two_processes_give_the_bytes_of_one(source, cli, tmp_path):
    (script := tmp_path / "shrunk.py").write_text(SHRUNK)
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    local = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    cli("fit", source)
    command = [*launcher, *local, script, "fit", source, "-o", tmp_path / "b.und"]
    shared = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert shared.returncode == 0, shared.stderr
    assert (tmp_path / "a.und").read_bytes() == (tmp_path / "b.und").read_bytes()


@pytest.mark.parametrize("options", [{}, {"max_error": 0.004}, {"size": 3000}], ids=str)
def test_ctrl_c_carries_a_whole_field_with_a_true_report(plane, options, tmp_path):
    def progress(_):
        raise KeyboardInterrupt

    with pytest.raises(undula.Interrupted) as caught:
        undula.fit(plane, progress=progress, **options)
    caught.value.field.save(path := tmp_path / "a.und")
    field = undula.open(path)
    assert field.report["interrupted"]
    assert field.report["max_error"] == pytest.approx(abs(field.render() - plane).max())
    assert field.report["psnr"] > 25 or "size" in options
    assert path.stat().st_size <= options.get("size", np.inf)


@given(st.integers(0, 999), st.sampled_from([0, 0.001, 0.05, 0.9]), st.integers(1, 4))
def test_few_or_many_corrections_come_back(seed, share, largest):
    rng, shape = np.random.default_rng(seed), (2, 1, 3, 17, 20)
    counts = rng.integers(-largest, largest + 1, shape, np.int32) * (rng.random(shape) < share)
    found = decode_corrections(encode_corrections(counts), 2, np.array(shape[1:]))
    np.testing.assert_array_equal(found.reshape(shape), counts)
