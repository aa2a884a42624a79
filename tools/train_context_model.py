"""Train the coder's context model, and write it to src/undula/kernels/context_model.txt.

That table is part of the file format: a file decodes only with the table that coded it. So it may
change only with a new format version, and the old one must stay to read the old files.

It fits scikit-image's pictures and seeded synthetic signals, and learns from what the coder sees in
their files. Run `python tools/train_context_model.py`, which takes about two minutes.
"""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
import trimesh
from scipy import fft, ndimage
from skimage import data

import undula
from undula.kernels import context_model, range_coder, series
from undula.kernels.coefficients import TRACE
from undula.kernels.context_model import ESCAPE, FEATURES, HIDDEN, LOW_BIT, OUTPUTS, SIGN, UNARY

STEPS, BATCH, ROWS = 20_000, 2048, 20_000
"""Of training, and the numbers that are drawn from each file."""
SHAPES = {1: (40_000,), 2: (256, 256), 3: (48, 48, 48), 4: (16, 16, 16, 8)}
rng = np.random.default_rng(0)


def gaussian_field(shape: tuple[int, ...], slope: float, cut: float, stretch: Any) -> np.ndarray:
    lines = np.ix_(*(np.arange(n + n // 2) / (n + n // 2) for n in shape))
    k = np.sqrt(sum((line * by) ** 2 for line, by in zip(lines, stretch, strict=True))) + 0.01
    field = fft.idctn((rng.normal(size=k.shape) * k**-slope * np.exp(-k / cut)).astype("f4"))
    field = field[*(slice(n // 4, n // 4 + n) for n in shape)]
    return field / field.std()


def synthetic(axes: int) -> np.ndarray:
    """Smooth or rough, with loud and quiet parts, and at times with edges. One axis has notes."""
    shape, stretch = SHAPES[axes], np.exp(rng.normal(0, rng.choice([0.1, 0.7]), axes))
    law = shape, rng.uniform(0, 1.5) + axes / 2 * rng.random(), np.exp(rng.uniform(-3, 1)), stretch
    x = gaussian_field(*law)
    x = x if rng.random() < 0.7 else np.hypot(x, gaussian_field(*law))
    if axes == 1:
        t, x = np.arange(len(x)), 0.03 * x
        for pitch, onset in zip(rng.uniform(0.02, 0.2, 12), rng.choice(t, 12), strict=True):
            note = sum(np.sin(t * pitch * n) / n**1.5 for n in range(1, 9))
            x = x + note * np.exp((t - onset) % len(t) / -5000)
    x = x * np.exp(rng.uniform(0, 1.2) * gaussian_field(shape, 2, 0.1, stretch))
    if rng.random() < 0.3:
        x = (x + 2) * ndimage.gaussian_filter(
            1.0 * (gaussian_field(shape, 2, 0.1, stretch) > 0), 0.7
        )
    return (x + rng.normal(size=shape) * 10 ** rng.uniform(-4, -1)).astype("f4")


def cases() -> Iterator[tuple[Any, dict[str, Any]]]:
    left, right, _ = data.stereo_motorcycle()
    pictures = [data.astronaut(), data.coffee(), data.chelsea(), left, right.swapaxes(0, 1)]
    pictures += [data.rocket(), data.immunohistochemistry()[:256], data.camera()]
    pictures += [data.brick()[:256], data.page(), data.coins()]
    for n, picture in enumerate(pictures):
        yield from ((picture, {"psnr": psnr + rng.uniform(-2, 2)}) for psnr in (27, 31, 36, 42))
        yield picture, {}
        yield picture[:192, 100:356], {"max_error": (0, 1, 4)[n % 3]}
        networks = {"series": False, "epochs": 60, "psnr": rng.uniform(28, 38)}
        yield picture[50:178, 150:342], networks | ({"max_error": n // 3} if n % 3 == 0 else {})
    for axes in [1] * 6 + [2] * 14 + [3] * 32 + [4] * 4:
        yield synthetic(axes), {"psnr": rng.uniform(40, 85)}
    for n, axes in enumerate([1, 2, 2, 3, 3, 3] * 3):
        bound = np.ptp(x := synthetic(axes)) * 10 ** rng.uniform(-4, -2)
        yield x, {"max_error": float(bound)} if n < 12 else {}
    for axes in (1, 2, 2, 3):
        x = np.stack([synthetic(axes) for _ in range(3)], -1) @ rng.normal(size=(3, 2 + axes))
        yield x.astype("f4"), {"channel_axis": -1, "psnr": rng.uniform(45, 70)}
    for n, axes in enumerate([1, 1, 1, 2, 3, 3]):  # As sound and scans come.
        x = synthetic(axes)
        yield (x * 3000 / np.ptp(x)).astype(np.int16), {} if n < 2 else {"max_error": 0}
    for axes in (2, 3):
        yield synthetic(axes), {"series": False, "epochs": 20, "psnr": 50}
    yield pictures[2][:48, :48], {"model": "fkan", "epochs": 60, "size": 6000}
    for mesh in (trimesh.creation.torus(1, 0.3), trimesh.creation.annulus(0.5, 1, 1)):
        yield mesh, {"resolution": 64, "epochs": 20}


def traced(source: Any, options: dict[str, Any]) -> tuple[np.ndarray, np.ndarray]:
    """Rows of features and bits from the source's file, and weights that favour no large file."""
    traces, code = [np.empty((0, TRACE), np.int32)], series.code

    def code_again(stream: np.ndarray, *arguments: Any) -> None:
        code(stream, *arguments)
        trace = np.zeros((arguments[-1].size + 1, TRACE), np.int32)
        code(range_coder.writer(len(trace)), *arguments, trace)
        traces.append(trace[1 : trace[0, 0] + 1])

    with tempfile.TemporaryDirectory() as folder:
        undula.fit(source, threads=1, **options).save(path := Path(folder) / "a.und")
        with patch.object(series, "code", code_again):
            undula.open(path).render()
        size = path.stat().st_size
    rows = np.concatenate(sorted(traces, key=len))
    drawn = rows[rng.permutation(len(rows))[:ROWS]]
    return drawn, np.full(len(drawn), len(rows) / max(len(drawn), 1) / (size + 1500) ** 0.8, "f4")


def answers(rows: np.ndarray) -> np.ndarray:
    """For each of the model's outputs: 1 or -1 for the bit that it coded, or 0 if it coded none."""
    error, shift, least, question, last = rows[:, FEATURES:].T
    size, each, unary = np.abs(error) >> shift, np.arange(len(rows)), np.arange(UNARY)[:, None]
    bits = np.zeros((OUTPUTS, len(rows)), np.int8)
    bits[:UNARY] = ((least <= unary) & (unary <= size)) * np.where(size > unary, 1, -1)
    bits[ESCAPE], bits[SIGN] = (size >= UNARY) * np.where(size > UNARY, 1, -1), -np.sign(error)
    top = np.abs(error) >> np.maximum(shift - 1, 0) & 1
    bits[LOW_BIT + np.minimum(size, 2), each] = (shift > 0) * (2 * top - 1)
    bits[question[question > 0], each[question > 0]] = 2 * last[question > 0] - 1
    return np.ascontiguousarray(bits.T)


def train(rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    features, bits = torch.tensor(rows[:, :FEATURES].astype("i2")), torch.tensor(answers(rows))
    shares = torch.tensor(weights / weights.mean())
    hidden = (0.15 * torch.randn(FEATURES, HIDDEN)).requires_grad_()
    output = (0.1 * torch.randn(HIDDEN, OUTPUTS)).requires_grad_()
    optimiser = torch.optim.Adam([hidden, output], 0.01, (0.9, 0.99), weight_decay=2e-5)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0.005, STEPS)
    for _ in range(STEPS):
        batch = torch.randint(len(rows), (BATCH,))
        logits, signs = (features[batch] / 32 @ hidden).relu() @ output, bits[batch].float()
        nats = torch.nn.functional.softplus(-signs * logits) * signs.abs()
        optimiser.zero_grad()
        (nats.sum(1) * shares[batch]).mean().backward()
        optimiser.step()
        schedule.step()
    # The coder's shifts then leave a logit in 32nds of a bit.
    return torch.cat([128 * hidden, 1477 * output.T]).round().int().numpy()


if __name__ == "__main__":
    columns = zip(*(traced(*case) for case in cases()), strict=True)
    table = train(*map(np.concatenate, columns))
    np.savetxt(Path(context_model.__file__).with_name("context_model.txt"), table, "%d")
