"""Pictures that no camera takes: text, diagrams and saturated patterns, drawn from a seed."""

import string

import numpy as np
from PIL import Image, ImageDraw, ImageFont

LETTERS = np.array(list(3 * string.ascii_lowercase + string.printable[:94] + 30 * " "))
CORNERS = np.array([*np.ndindex(2, 2, 2)], np.float32)
"""Of the colour cube."""


def graphic(photo: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """An 8-bit RGB square like `photo`, which is at times its background."""
    side, kind = len(photo), random.random()
    if kind < 0.55:
        canvas = Image.fromarray(_pattern(side, random))
    elif kind < 0.7:
        canvas = Image.fromarray(photo)
    else:
        canvas = Image.new("RGB", (side, side), _colour(random))
    if kind > 0.45:
        # Drawing at twice the size smooths the edges, as most programs do.
        scale = int(random.integers(1, 3))
        canvas = canvas.resize((scale * side, scale * side), Image.Resampling.NEAREST)
        for _ in range(random.integers(1, 14)):
            _shape(ImageDraw.Draw(canvas), scale * side, random)
        canvas = canvas.reduce(scale)
        for _ in range(random.integers(3)):
            _text(ImageDraw.Draw(canvas), side, random)
    return np.asarray(canvas)


def _colour(random: np.random.Generator) -> tuple[int, ...]:
    choices = [
        random.integers(256, size=3),
        random.integers(2, size=3) * random.choice([255, 255, 191]),
        np.repeat(random.choice([0, 255, 255, int(random.integers(256))]), 3),
    ]
    return tuple(choices[random.integers(3)].tolist())


def _pattern(side: int, random: np.random.Generator) -> np.ndarray:
    """Bars, checks, ramps or blocks of noise."""
    count = random.choice([2, 8, 8])
    palette = np.array([_colour(random) for _ in range(count)], np.float32)
    palette = 255 * random.permutation(CORNERS)[:count] if random.random() < 0.5 else palette
    period, kind = round(2 ** random.triangular(0, 4.5, 6.5)), random.choice([0, 1, 1, 1, 2, 3])
    angle = random.choice([0, np.pi / 2, random.uniform(0, np.pi)])
    y, x = np.ogrid[:side, :side] if kind else np.ogrid[0.5:side, 0.5:side]
    along = np.rint(x * np.cos(angle) + y * np.sin(angle) + 2 * side).astype(int)
    if kind == 0:
        share = (along - along.min()) / max(np.ptp(along), 1)
        return (palette[0] + share[..., None] * (palette[1] - palette[0])).round().astype(np.uint8)
    if kind == 1:
        index = along // period
    elif kind == 2:
        index = y // period + x // period
    else:
        index = random.integers(8, size=(side, side))[y // period, x // period]
    return palette.astype(np.uint8)[index % len(palette)]


def _shape(draw: ImageDraw.ImageDraw, side: int, random: np.random.Generator) -> None:
    points = random.uniform(-0.2, 1.2, 2) + random.normal(size=(4, 2)) * random.uniform(0.02, 0.4)
    points, width, colour = points * side, int(random.integers(1, 6)), _colour(random)
    box, kind = np.sort(points[:2], 0).ravel().tolist(), random.integers(4)
    fill = colour if random.random() < 0.6 else None
    if kind == 0:
        draw.line(points.ravel().tolist(), colour, width)
    elif kind == 1:
        draw.polygon(points[:3].ravel().tolist(), colour)
    else:
        (draw.rectangle if kind == 2 else draw.ellipse)(box, fill, colour, width)


def _text(draw: ImageDraw.ImageDraw, side: int, random: np.random.Generator) -> None:
    size = round(2 ** random.uniform(3.3, 6))
    lines = random.choice(LETTERS, (random.integers(1, side // size // 2 + 2), side // size + 2))
    place = random.uniform(-0.1 * side, 0.6 * side, 2).tolist()
    text, font = "\n".join(map("".join, lines)), ImageFont.load_default(size)
    draw.multiline_text(place, text, _colour(random), font)
