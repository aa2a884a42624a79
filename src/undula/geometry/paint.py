"""A mesh's colours: one for each vertex, times a texture where it has one. All are sRGB, 0 to 1."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np


class Paint(NamedTuple):
    colours: np.ndarray
    """float (n, 3)"""
    uvs: np.ndarray
    """(n, 2), from a texture's lower left corner."""
    choices: np.ndarray
    """(n,): the texture of each vertex's faces, or -1."""
    textures: Sequence[np.ndarray]
    """uint8 (rows, columns, 3)"""

    @classmethod
    def plain(cls, colours: np.ndarray) -> Self:
        count = len(colours)
        return cls(colours, np.broadcast_to(0.0, (count, 2)), np.broadcast_to(-1, count), ())

    @classmethod
    def joined(cls, paints: Sequence["Paint"]) -> Self:
        """A texture that several share is listed once."""
        textures = {id(texture): texture for paint in paints for texture in paint.textures}
        numbers = {key: number for number, key in enumerate(textures)}
        choices = [np.array([*(numbers[id(t)] for t in p.textures), -1])[p.choices] for p in paints]
        colours, uvs = (np.concatenate([paint[n] for paint in paints]) for n in (0, 1))
        return cls(colours, uvs, np.concatenate(choices), [*textures.values()])

    def take(self, vertices: np.ndarray) -> Self:
        return type(self)(
            self.colours[vertices], self.uvs[vertices], self.choices[vertices], self[3]
        )

    def at(self, corners: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """(m, 3), in the triangles of these `corners` (m, 3), at barycentric `shares` (m, 3)."""
        from scipy.ndimage import map_coordinates

        colours = np.einsum("mc,mcx->mx", shares, self.colours[corners])
        for number, texture in enumerate(self.textures):
            own = self.choices[corners[:, 0]] == number
            u, v = np.einsum("mc,mcx->xm", shares[own], self.uvs[corners[own]])
            places = (1 - v) * len(texture) - 0.5, u * texture.shape[1] - 0.5
            # An atlas must not bleed in from its far side.
            mode = "grid-wrap" if np.abs(np.r_[u, v, 0.5] - 0.5).max() > 0.501 else "nearest"
            planes = [
                map_coordinates(p, places, float, 1, mode) for p in texture.transpose(2, 0, 1)
            ]
            colours[own] *= np.transpose(planes) / 255
        return colours


def to_srgb(light: np.ndarray) -> np.ndarray:
    return np.where(light > 0.0031308, 1.055 * light.clip(0) ** (1 / 2.4) - 0.055, 12.92 * light)


def to_linear(colours: np.ndarray) -> np.ndarray:
    return np.where(colours > 0.04045, ((colours.clip(0) + 0.055) / 1.055) ** 2.4, colours / 12.92)


def to_bytes(colours: np.ndarray) -> np.ndarray:
    return np.rint(255 * colours.clip(0, 1)).astype(np.uint8)
