"""A second decoder, written from docs/format.md and docs/format-series.md, gets the same bits.

It shares only the format's two tables with the package: the header's dictionary and the network.
"""

import itertools
import json
import lzma
import math
import struct
import zlib
from collections import Counter, defaultdict
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.polynomial import Polynomial

import undula
from undula.fields.coded import encode_matrices
from undula.storage.container import _MORE_PHRASES, _PHRASES

TABLE = np.loadtxt(Path(undula.__file__).parent / "kernels" / "context_model.txt", np.int32)
P = list(itertools.accumulate(range(480), lambda p, _: p * 1097253708 >> 30, initial=2**30))
RINGS = [[1]], [[1, 1], [-1, 1]], [[2]], [[1, 2], [3]]
ZERO, LARGEST = (0, 0, 0, 0), 2**30 - 1


def clip(x, n):
    return max(min(x, n), -n)


def sign(x):
    return (x > 0) - (x < 0)


def lg(x):
    e = x.bit_length() - 1
    return 16 * e + (16 * x >> e) - 16


def inv(n):
    return 65536 // max(n, 1)


def rounded(x):
    return np.where(np.abs(x) > 1e-9, x, 0).astype(np.float32).astype(float)


def moved(k, d, times=1):
    return tuple(a + times * b for a, b in zip(k, d, strict=True))


def cuts(start, n):
    return tuple(map(slice, start, moved(start, n)))


def read_file(data):
    magic, version, length, _ = struct.unpack_from("<4sHIQ", data)
    assert (magic, version, data[-4:]) == (b"\x89UND", 2, struct.pack("<I", zlib.crc32(data[:-4])))
    text = zlib.decompressobj(zdict=_PHRASES + _MORE_PHRASES).decompress(data[18 : 18 + length])
    document, arrays, at = json.loads(text), {}, 18 + length
    for name, code, shape, *stored in document["arrays"]:
        part = data[at : (at := at + (*stored, math.prod(shape) * np.dtype(code).itemsize)[0])]
        filters = [{"id": lzma.FILTER_LZMA2, "dict_size": 8 << 20}]
        part = lzma.decompress(part, lzma.FORMAT_RAW, filters=filters) if stored else part
        arrays[name] = np.frombuffer(part, code).reshape(shape)
    return document["kind"], document["header"], arrays


def streams(arrays, name):
    ends = np.cumsum(arrays.get(f"{name} lengths", []), dtype=int)
    return [part.tobytes() for part in np.split(arrays[f"coded {name}"], ends)]


class Stream:
    def __init__(self, data):
        self.bytes = itertools.chain(data, itertools.repeat(0))
        self.low, self.span = int.from_bytes(itertools.islice(self.bytes, 5)), 2**40
        self.counts, self.mean = defaultdict(lambda: [0, 0]), [0, 0, 0]
        self.outputs, self.filters = TABLE[28:] * 1024, np.zeros((3, 2, 32), np.int32)

    def bit(self, p):
        cut = (self.span >> 16) * p
        bit = self.low < cut
        self.low, self.span = (self.low, cut) if bit else (self.low - cut, self.span - cut)
        while self.span < 2**32:
            self.low, self.span = 256 * self.low + next(self.bytes), 256 * self.span
        return bit

    def raw(self, count):
        return sum(self.bit(32768) << place for place in reversed(range(count)))

    def counted(self, *context):
        zeros, ones = counts = self.counts[context]
        bit = self.bit(65534 * (4 * ones + 1) // (4 * (zeros + ones) + 2) + 1)
        counts[bit] += 1
        if min(counts) > 60:
            counts[:] = counts[0] // 2, counts[1] // 2
        return bit

    def modelled(self, hidden, j):
        logit = clip(int((self.outputs[j] >> 10) @ hidden) + 1024 >> 11, 480)
        rare = 2**46 // (P[abs(logit)] + 2**30)
        bit = self.bit(p := rare if logit < 0 else 65536 - rare)
        self.outputs[j] += hidden * (65536 * bit - p) + 4096 >> 13
        return bit

    def number(self, hidden, shift, m):
        while m < 8 and self.modelled(hidden, m):
            m += 1
        if m == 8:
            w = 0
            while w < 32 and self.modelled(hidden, 8):
                w += 1
            m += 2**w + self.raw(w) - 1
        if shift:
            m = 2 * m + self.modelled(hidden, 10 + min(m, 2))
            m = (m << shift - 1) + self.raw(shift - 1)
        return -m if m and self.modelled(hidden, 9) else m

    def level(self, c, g):
        if not self.counted(x := 8 * (c > 0) + 4 * (g > 0)):
            return g
        level = g + (d := -1 if g > 0 and self.counted(x + 1) else 1)
        while 0 < level < 60 and self.counted(x + 2 + (abs(level - g) > 1)):
            level += d
        return min(level, 60)


def new_block(start, n, halvings=0):
    return SimpleNamespace(start=tuple(start), n=tuple(n), H=halvings, levels=[], values=[])


def visit(stream, blocks, extent, start, n, h):
    if any(a >= b for a, b in zip(start, extent, strict=True)):
        return
    axes, total, before = [a for a in range(4) if n[a] > 4], sum(h), blocks[-1].H if blocks else 0
    if not (axes and stream.counted("partition", 7 * total + clip(before - total, 3) + 3)):
        blocks.append(new_block(start, map(min, n, moved(extent, start, -1)), total))
        return
    for a in axes:
        context = 256 + 64 * a + 8 * h[a] + min(total - h[a], 7)
        if a == axes[-1] or stream.counted("partition", context):
            along = [int(b == a) for b in range(4)]
            for first in (start, moved(start, along, n[a] // 2)):
                visit(stream, blocks, extent, first, moved(n, along, -n[a] // 2), moved(h, along))
            return


def blocks_before(blocks, block, c, sharp):
    def gain(e):
        return P[clip(e, 224) + 256] >> 30

    prior, edge, axes = Counter(), Counter(), [a for a in range(4) if block.start[a]]
    for a in axes:
        at = moved(block.start, along := [int(b == a) for b in range(4)], -1)
        (other,) = (o for o in blocks if all(0 <= at[b] - o.start[b] < o.n[b] for b in range(4)))
        f, values = 16 * (block.levels[c] - other.levels[c]), other.values[c]
        flush = all(
            (block.start[b], block.n[b]) == (other.start[b], other.n[b]) for b in {0, 1, 2, 3} - {a}
        )
        for k in np.ndindex(block.n):
            q = tuple(k[b] * other.n[b] // block.n[b] for b in range(4))
            if q != ZERO:
                prior[k] += min(abs(values[q]) * gain(f) >> 4, 2**21)
            if k == ZERO or (flush and k[a] == 0):
                v = values[q] - (sharp and other.n[a] > 1) * values[moved(q, along)]
                v *= gain(f + lg(math.prod(block.n)) - lg(math.prod(other.n)))
                edge[k] = clip(edge[k] + (v + 128 >> 8), LARGEST)
    return prior, edge, len(axes)


def read_component(stream, mode, slopes, block, before, beside, beside_left):
    """Appends its values to the block's. Returns its sizes and its misses."""
    (prior, edge, sides), c, n = before, len(block.values), block.n
    u, t, long = min(c, 2), int(mode > 0), sum(length > 1 for length in n)
    steps = list(itertools.product(*(range(-1, 4) if length > 1 else [0] for length in n)))
    rings = [[d for d in steps if sorted(filter(None, d)) in ring] for ring in RINGS]
    keys = {k: sum(slopes[a] * k[a] // n[a] for a in range(4)) for k in np.ndindex(n)}
    two, one = [Counter(), Counter(), *block.values][-2:]
    block.values.append(value := Counter())
    size, taps, (local, shared) = Counter(), rings[0] + rings[1] + rings[2], stream.filters[u]
    local[: len(taps)] = state = run = fast = slow = prior_run = beside_run = misses = 0
    pending, prior_left = True, prior.total()

    def cross(table):
        return sum(table[moved(k, d)] + table[moved(k, d, -1)] for d in rings[0])

    def whole(number):
        return 2 * number - odd * sign(number) if t else number

    def next_state(number):
        return (state ^ 11 * (state & 1) ^ 4 * (number & 1)) >> 1

    for i, k in enumerate(sorted(keys, key=keys.get)):
        found = [[size[at] for d in ring if (at := moved(k, d, -1)) in size] for ring in rings]
        sums, counts, odd = list(map(sum, found)), list(map(len, found)), state & 1
        here, there, across = prior[k] * inv(sides) >> 16, beside[k], cross(beside)
        around = (cross(prior) * inv(sides) >> 16) * inv(2 * long) >> 16
        prior_left, beside_left = prior_left - prior[k], beside_left - there
        quiet = run >= 12 and here + around < 6 and sum(sums[:3]) + there + across == 0
        if quiet:
            context = 16 + 8 * min(lg(run // 12) >> 4, 13) + 4 * (here + around > 0)
            if not stream.counted(context + 2 * odd + (counts[0] < long)):
                size[k], state, run = 0, next_state(0), run + 1
                fast, slow = fast - (fast >> 3), slow - (slow >> 6)
                continue

        total, count = (4 * a + 2 * b + 2 * d + e for a, b, d, e in (sums, counts))
        total += 2 * (here + around) if sides else 4 * there
        spread = total * inv(count + 4 * (sides + c > 0)) >> 16 if i else stream.mean[u]
        shift = 0 if quiet else max((lg(spread + 1) >> 4) - 4 - t, 0)
        expected = 0 if i else edge[k] * inv(sides) >> 12
        if i and not quiet:
            inputs = [value[moved(k, d, -1)] * (k != d) for d in taps] + [0] * (26 - len(taps))
            inputs += [one[k], two[k], *(edge[k] * (k[a] == 0) for a in range(4))]
            scale = max((lg(max(map(abs, [1, edge[k], *inputs]))) >> 4) - 9, 0)
            x = np.array(inputs, np.int32) >> scale
            expected = clip((int(x @ (local + shared >> 3)) << scale) + 256 >> 9, 16 * LARGEST)
        guess = sign(expected) * (abs(expected) + 16 * odd + 14 >> 5) if t else expected + 8 >> 4
        lean = expected - 16 * (centre := whole(guess))

        sizes = [a * inv(b) >> 16 if b else spread for a, b in zip(sums, counts, strict=True)]
        sizes += [fast >> 3, slow >> 6, here, around, prior_run >> 4]
        sizes += [there, across * inv(2 * long) >> 16, beside_run >> 4, abs(lean), abs(expected)]
        sizes += [prior_left * inv(sides) >> 18, max(beside_left, 0) >> 2]
        features = [64, *(lg((each >> shift) + 1) - 64 for each in sizes)]
        features += [lg(keys[k] + 1) - 80, lg(i + 1) - 80 >> 1, 32 * (long - counts[0]), 32 * odd]
        features += [16 * min(shift, 3), lg(run + 1) >> 1, 64 * (i == 0)]
        features += [lg(len(keys)) - 128 >> 1, 16 * (long - 2), 64 * (mode - 1), 32 * u]
        hidden = np.maximum(np.array(features, np.int32) @ TABLE[:28] >> 6, 0)
        error = stream.number(hidden, shift, int(quiet))

        value[k] = whole(number := clip(guess + (-error if lean < 0 else error), LARGEST))
        misses += (miss := min(16 * abs(value[k] - centre), 2**21))
        state, run = next_state(t * number), 0 if number else run + 1
        if i == 0:
            stream.mean[u] += miss - stream.mean[u] >> 2
            fast, slow, miss = 2 * miss, 4 * miss, miss >> 2
        elif not quiet and (value[k] or expected):
            r = clip(16 * value[k] - expected, 3 * spread + 32) >> scale
            step = (r << 21) // (int(x @ x) + 8 * ((spread >> 4 + scale) ** 2 + 2) + (r * r >> 8))
            local += x * step + 2**11 >> 12
            shared += x * step + 2**16 >> 17
        size[k], fast, slow = miss, fast + miss - (fast >> 3), slow + miss - (slow >> 6)
        prior_run += here - (prior_run >> 4)
        beside_run += there - (beside_run >> 4)
        if (pending := pending or number != 0) and shift == 0:
            if stream.modelled(hidden, 13 + min(abs(number), 2)):
                break
            pending = False
    return size, misses


def read_blocks(stream, mode, slopes, blocks, components, extent):
    """The values (components, *extent), with each block's in the place of its samples."""
    out, guess = np.zeros((components, *extent)), 0
    for block in blocks:
        beside, before = (Counter(), 0), (Counter(), Counter(), 0)
        for c in range(components):
            if mode:
                block.levels.append(stream.level(c, block.levels[-1] if c else guess))
                before = blocks_before(blocks, block, c, mode == 2)
            beside = read_component(stream, mode, slopes, block, before, *beside)
            for k, value in block.values[c].items():
                out[c, *moved(block.start, k)] = value
        guess = block.levels[0] if mode else 0
    return out


def read_corrections(data, components, extent):
    if not (count := int.from_bytes(data[:4], "little")):
        return read_plain(data[4:], components, extent)
    out, place = np.zeros(components * math.prod(extent)), 0
    for number in read_plain(data[4:], 1, (1, 1, 1, count)).ravel().astype(int).tolist():
        place += abs(number) - 1
        out[place] += sign(number)
    return out


def read_plain(data, components, extent):
    n = list(extent)
    while math.prod(n) > 2**15:
        n[n.index(max(n))] = (max(n) + 1) // 2
    starts = itertools.product(*map(range, ZERO, extent, n))
    blocks = [new_block(start, map(min, n, moved(extent, start, -1))) for start in starts]
    return read_blocks(Stream(data), 0, ZERO, blocks if data else [], components, extent)


class Axis:
    def __init__(self, size=1, length=1, window=0, order=1, slope=0, chunks=1, sharp=False):
        self.size, self.length, self.window, self.order = size, length, window, order
        self.slope, self.chunks, self.sharp = slope, chunks, sharp
        r = -(-size // length) if sharp else max((2 * size + length) // (2 * length), 1)
        self.edges = [min(i * length, size) if sharp else i * size // r for i in range(r + 1)]
        self.borders = [self.edges[j * r // chunks] for j in range(chunks + 1)]
        self.reach = 2 * (length > 1) if sharp else size // r // 2

    def unfold(self, lines, edge):
        """In place, along the first axis."""
        steps = []
        if self.sharp and self.reach:
            sums, halves = (1, 1, 1, -1), (0.5, 0.5, 0.5, -0.5)
            steps = [(-2, 1, sums), (-1, 0, sums), (0, 1, (3 / 4, -1 / 4, 1 / 6, 5 / 6))]
            steps += [(-2, 1, halves), (-1, 0, halves)]
        for j in range(0 if self.sharp else self.reach):
            t = (j + self.reach + 0.5) / (2 * self.reach)
            angle = np.pi / 2 * (t - self.window / 4 * np.sin(2 * np.pi * t) / (2 * np.pi))
            steps.append((-1 - j, j, (np.sin(angle), np.cos(angle), -np.cos(angle), np.sin(angle))))
        for a, b, factors in steps:
            (p, q, r, s), x, y = rounded(factors), lines[edge + a], lines[edge + b]
            lines[edge + a], lines[edge + b] = p * x + q * y, r * x + s * y

    def basis(self, start, n):
        first, last, k = start == 0, start + n == self.size, np.arange(n)[:, None]
        if not ((first or last) and 1 < self.order < n):
            f = k + 0.5 * (not (self.sharp or last))
            return np.sqrt(np.where(f, 2, 1) / n) * np.cos(np.pi * f * (k.T + 0.5) / n)
        waves = np.pad(np.eye(n), [(self.reach * (not first), self.reach * (not last)), (0, 0)])
        if not (first and last):
            self.unfold(waves, n if first else self.reach)
        tie = 0.1 * (np.pi / n) ** (self.order - 1)
        stacked = np.vstack([np.diff(waves, self.order, 0), tie * np.diff(waves, 1, 0)])
        rows = np.linalg.svd(stacked, full_matrices=False)[2][::-1]
        return rows * np.sign(rows[:, :1] if first else (-1) ** k * rows[:, -1:])


def synthesise(values, blocks, axes, corner):
    """In place, within a chunk."""
    for block, (a, axis) in itertools.product(blocks, enumerate(axes)):
        if (n := block.n[a]) > 1:
            lines = np.moveaxis(values[:, *cuts(block.start, block.n)], 1 + a, -1)
            rows = axis.basis(corner[a] + block.start[a], n)
            rows = rows if axis.length > 256 else rounded(rows)
            lines[:] = sum(lines[..., k, None] * rows[k] for k in range(n))
    for a, block in itertools.product((3, 2, 1, 0), blocks):
        if block.start[a] and block.n[a] >= axes[a].reach:
            face = [slice(None) if b == a else c for b, c in enumerate(cuts(block.start, block.n))]
            axes[a].unfold(np.moveaxis(values[:, *face], 1 + a, 0), block.start[a])
    return values


def read_partition(stream, axes, corner, extent):
    roots, blocks = [], []
    for axis, low, n in zip(axes, corner, extent, strict=True):
        pairs = itertools.pairwise(axis.edges)
        roots.append([(a - low, b - a) for a, b in pairs if low <= a < low + n])
    for root in itertools.product(*roots):
        start, n = zip(*root, strict=True)
        if axes[-1].sharp:
            visit(stream, blocks, extent, start, [axis.length for axis in axes], ZERO)
        else:
            blocks.append(new_block(start, n))
    return blocks


def series_outputs(entry, arrays, shape):
    lists = (entry[name] for name in ("lengths", "windows", "orders", "slopes", "chunks"))
    axes = [Axis(*own, sharp=entry["sharp"]) for own in zip(shape, *lists, strict=True)]
    dropped = [axis for axis in axes if axis.chunks == axis.size][: max(len(axes) - 4, 0)]
    four = [Axis()] * (4 - len(axes)) + [axis for axis in axes if axis not in dropped]
    means, steps, *mixing = arrays["basis"].astype(float)
    terms, changes, corrections = np.zeros((3, components := len(means), *shape))
    changed, column = iter(arrays.get("changed weights", ())), (-1, *[1] * len(shape))
    for number, box in enumerate(itertools.product(*(itertools.pairwise(a.borders) for a in axes))):
        ends = [dict(zip(axes, box, strict=True)).get(axis, (0, 1)) for axis in four]
        corner, extent = [low for low, _ in ends], [high - low for low, high in ends]
        box = (slice(None), *itertools.starmap(slice, box))
        if "corrections" in entry:
            data = streams(arrays, "corrections")[number]
            corrections[box].flat = read_corrections(data, components, extent)
        if data := streams(arrays, "terms")[number]:
            blocks = read_partition(stream := Stream(data), four, corner, extent)
            slopes = [axis.slope for axis in four]
            values = read_blocks(stream, 1 + entry["sharp"], slopes, blocks, components, extent)
            own = np.zeros_like(values)
            own[values != 0] = [next(changed, 0) for _ in range(np.count_nonzero(values))]
            for block in blocks:
                for c, level in enumerate(block.levels):
                    step = steps[c] * 2.0 ** -(level // 2) * (181 / 256 if level % 2 else 1)
                    values[c, *cuts(block.start, block.n)] *= step
            terms[box].flat = synthesise(values, blocks, four, corner)
            changes[box].flat = synthesise(own, blocks, four, corner)
    for values in (terms, changes):
        for a, axis in reversed(list(enumerate(axes))):
            for border in axis.borders[1:-1]:
                if border + axis.reach <= axis.size:
                    axis.unfold(np.moveaxis(values, 1 + a, 0), border)
        if mixing:
            values[:] = sum(values[i] * row.reshape(column) for i, row in enumerate(mixing))
    limits = arrays.get("limits", np.array(np.inf)).reshape(column)
    outputs = (terms + means.reshape(column)).clip(-limits, limits)
    outputs += corrections * arrays.get("correction steps", np.array(0)).reshape(column)
    return np.moveaxis(outputs + changes, 0, -1)


def stored_outputs(entry, arrays, shape):
    palette, data = arrays.get("palette"), arrays["samples"]
    dtype = np.dtype(entry["dtype"]) if palette is None else np.min_scalar_type(len(palette) - 1)
    width = min(dtype.itemsize, 8)
    data = data.reshape(width, -1).T.copy() if entry["planes"] else data
    words = data.view(f"<u{width}").reshape(*shape, -1)
    for axis in entry["axes"]:
        words = words.cumsum(axis, words.dtype)
    return words.view(dtype) if palette is None else palette[words[..., 0]]


def decode(data):
    """The values (*axes, components) before they are rounded, and the model's header entry."""
    kind, header, arrays = read_file(data)
    read = {"series": series_outputs, "samples": stored_outputs}[kind]
    outputs = read(header[kind], arrays, header["description"]["shape"])
    return arrays["offset"] + arrays["scale"] * outputs, header[kind]


def interpolate(samples, point, derivatives):
    axes = min(sum(n > 1 for n in samples.shape[:-1]), 5)
    reach = ([1, 7, 5, 3, 3, 1] if derivatives else [1, 7, 3, 2, 2, 1])[axes]
    near, powers = np.arange(-reach, reach + 1), [Polynomial.basis(n) for n in range(6)]
    jets = np.linalg.inv(np.vander(near / reach, increasing=True))[:3]
    jets *= [[1], [1 / reach], [2 / reach**2]]
    ends = [[power.deriv(order)(end) for power in powers] for end in (0, 1) for order in range(3)]

    def sample(line, j):
        if 0 <= j < len(line) or len(line) == 1:
            return line[j % len(line)]
        line, j = (line, j) if j < 0 else (line[::-1], len(line) - 1 - j)
        if not derivatives:
            return 2 * line[0] - sample(line, -j)
        return np.polyval(np.polyfit(range(len(line[:6])), line[:6], len(line[:6]) - 1), j)

    def along(line, x):
        below = math.floor(x := min(max(x, -0.5), len(line) - 0.5))
        known = [jets @ [sample(line, j) for j in below + end + near] for end in (0, 1)]
        return Polynomial(np.linalg.solve(ends, np.concatenate(known)))(x - below)

    for x in point:
        samples = np.apply_along_axis(along, 0, samples, x)
    return samples


@pytest.fixture
def cases(texture, discs, photo):
    """An array, its options, and what its file must use."""
    fading = texture((1500, 1), 3) * np.geomspace(1, 1e-3, 1500)[:, None]
    beside, few = discs((66, 70))[..., None], (texture((60, 70, 1)) * 30).round() ** 0.5
    return {
        "levels": (fading, {}, {}),
        "smooth": (texture((40, 37, 1), 3), {"max_error": 1e-4}, {"sharp": False}),
        "ends": (texture((40, 37, 1), 6), {"psnr": 80, "derivatives": 1}, {"derivatives": True}),
        "sharp": (beside, {"psnr": 45}, {"sharp": True}),
        "sharp levels": (np.dstack([beside, beside**2]), {}, {"sharp": True}),
        "sharp volume": (discs((17, 16, 18))[..., None], {"psnr": 35}, {}),
        "colours": (photo[:24, :30] / 255, {"max_error": 0.01}, {}),
        "channels": (texture((12, 9, 5), 1), {"psnr": 130}, {}),
        "four axes": (texture((6, 5, 7, 8, 1), 1), {"psnr": 50}, {}),
        "five axes": (texture((4, 2, 5, 3, 6, 1), 1), {}, {}),
        "rounded": (
            np.sign(texture((90, 80, 1), 3) - 0.5) + texture((90, 80, 1), 30),
            {"psnr": 60},
            {"dtype": "uint16"},
        ),
        "samples": (texture((12, 2, 2), 0), {"max_error": 0}, {"dtype": "float64"}),
        "palette": (few, {"max_error": 0, "labels": False}, {"dtype": "float64"}),
    }


NAMES = ["levels", "smooth", "ends", "sharp", "sharp levels", "sharp volume", "colours"]
NAMES += ["channels", "four axes", "five axes", "samples", "palette", "rounded"]


@pytest.mark.parametrize("name", NAMES)
def test_the_documented_decoder_gets_the_same_values(cases, name, saved, monkeypatch):
    monkeypatch.setattr("undula.fields.series.layout.CHUNK_VALUES", 1000)
    array, options, expected = cases[name]
    field = saved(array, channel_axis=-1, **options)
    values, entry = decode(field.data)
    assert entry.items() >= expected.items()
    long = max(entry.get("lengths", [0])) > 256
    np.testing.assert_allclose(values, field.render(), rtol=0, atol=1e-12 * long)
    shape = np.array(array.shape[:-1])
    for point in (0.37 * shape, 0 * shape - 0.3, shape - 0.7) if len(shape) < 3 else [shape / 3]:
        found = interpolate(values, point, entry.get("derivatives"))
        np.testing.assert_allclose(found, field(point), rtol=0, atol=1e-7)


def test_the_documented_decoder_adds_what_training_changed(texture, saved, tmp_path):
    field = saved(texture((20, 22, 3)))
    weights = field.model.weights
    field = field.with_weights(weights + np.random.default_rng(0).normal(0, 0.01, len(weights)))
    field.save(tmp_path / "a.und")
    np.testing.assert_array_equal(decode((tmp_path / "a.und").read_bytes())[0], field.render())


def test_the_documented_decoder_reads_matrices():
    rng = np.random.default_rng(0)
    wide, tall = rng.integers(-(2**29), 2**29, (2, 9)), rng.laplace(0, 2, (300, 3)).astype(int)
    pieces = [wide, tall.T[:, :256], tall.T[:, 256:]]
    blocks = [new_block((n, 0, 0, 0), (1, 1, *piece.shape)) for n, piece in enumerate(pieces)]
    found = read_blocks(Stream(encode_matrices([wide, tall])), 0, ZERO, blocks, 1, (3, 1, 3, 256))
    for block, piece in zip(blocks, pieces, strict=True):
        np.testing.assert_array_equal(found[0, *cuts(block.start, block.n)][0, 0], piece)
