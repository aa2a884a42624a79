"""Uneven slices, for the formats that state one distance between them."""

import math

import numpy as np

from undula.signals.signal import Description, Grid

MOST_GROWTH = 4


def even_grid(description: Description, grid: Grid) -> Grid:
    """From the first slice to the last. The source's own are kept as close as its thin ones."""
    places, count = _places(description, grid), grid.shape[2]
    span = float(places[-1] - places[0])
    if count > 1 and grid.step[2] == 1:
        thin = np.quantile(np.diff(places), 0.25, method="lower")
        count = int(np.clip(math.ceil(span / thin - 0.01) + 1, count, MOST_GROWTH * count))
    along = count, float(places[0]), span / (count - 1) if count > 1 else grid.step[2]
    parts = zip((grid.shape, grid.origin, grid.step), along, strict=True)
    return Grid(*((*old[:2], new, *old[3:]) for old, new in parts))  # type: ignore[arg-type]


def notice(description: Description, grid: Grid) -> str:
    even = even_grid(description, grid)
    return f"The slices are unevenly spaced, so they are resampled to {even.shape[2]} even ones."


def evened(samples: np.ndarray, description: Description, grid: Grid) -> tuple[np.ndarray, Grid]:
    """Linearly by position, as a sharper curve rings across thick slices. Gaps do not blend."""
    even, last = even_grid(description, grid), grid.shape[2] - 1
    out = np.empty((*even.shape, description.channels), samples.dtype, "F")
    indices = np.interp(even.positions(2), _places(description, grid), np.arange(last + 1))
    for number, index in enumerate(indices):
        below, above = (samples[:, :, min(int(index) + n, last)] for n in (0, 1))
        share = index % 1
        out[:, :, number] = above if share > 0.5 else below
        if not description.metadata.get("labels"):
            mixed = (1 - share) * below + share * above
            known = ~np.isnan(mixed)
            if (fill := description.fill_value) is not None:
                known &= (below != fill) & (above != fill)
            np.copyto(out[:, :, number], description.cast(np.nan_to_num(mixed)), where=known)
    return out, even


def _places(description: Description, grid: Grid) -> np.ndarray:
    """Of the grid's slices, in steps of the affine."""
    places = np.pad(description.metadata["slices"], 1, "reflect", reflect_type="odd")
    return np.interp(grid.positions(2), np.arange(-1, len(places) - 1), places)
