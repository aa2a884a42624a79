"""A report's charts, as `data:` addresses. No text of the user's goes into them."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from undula.evaluation.pictures import Gallery, real_view
from undula.evaluation.trials import Record
from undula.export.reports import data_uri

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6f4bb2", "#8c6d31")
GREY = "#555555"
DASHES = ("-", "--", ":", "-.")


def colours(models: Sequence[str]) -> dict[str, str]:
    return {model: COLOURS[i % len(COLOURS)] for i, model in enumerate(models)} | {"dct": GREY}


def convergence(records: Sequence[Record]) -> str:
    """Quality by time and by epoch, and beside them the spectra that Fourier layers learned."""
    spectra = [record for record in records if record.get("spectrum")]
    figure, panels = _figure(3 if spectra else 2)
    score, colour = "iou" if "iou" in records[0] else "psnr", colours([r["model"] for r in records])
    for panel, by in zip(panels, ("seconds", "epochs"), strict=False):
        for record in records:
            name, final = record["model"], record[score]
            if "curve" in record:
                panel.plot(
                    record["curve"][by], record["curve"]["quality"], c=colour[name], label=name
                )
                panel.plot(
                    record[by], np.nan if final is None else final, "o", c=colour[name], ms=5
                )
            elif final is not None:
                panel.axhline(final, c=colour[name], ls="--", lw=1, label=name)
        panel.set(xlabel=by, ylabel="IoU" if score == "iou" else "PSNR (dB)", xlim=(0, None))
        if score == "iou":  # Models differ in the last digits, which a linear axis would hide.
            _near_one(panel)
    figure.legend(
        *panels[0].get_legend_handles_labels(), loc="outside upper left", ncols=9, frameon=False
    )
    for record in spectra:
        for axis, line in enumerate(record["spectrum"]):
            style = {"c": colour[record["model"]], "ls": DASHES[axis % len(DASHES)]}
            label = f"{record['model']}, axis {axis}"
            panels[2].semilogy(line["frequency"], line["amplitude"], label=label, **style)
    if spectra:
        panels[2].set(xlabel="cycles a sample", ylabel="learned amplitude (RMS)", xlim=(0, None))
        panels[2].legend(frameon=False, fontsize="small")
    return data_uri(figure)


def waveforms(gallery: Gallery) -> str:
    """For one axis, what crops and error maps are for two. It shows the first channel."""
    figure, (close, errors) = _figure(2)
    source, (window,) = gallery.source[:, 0], gallery.window
    at, colour = np.arange(len(source)), colours(list(gallery.sections))
    starts = at[:: -(-len(at) // 200)]
    close.plot(at[window], real_view(source[window]), c="#cccccc", lw=4, label="source")
    for name, values in gallery.sections.items():
        close.plot(at[window], real_view(values[window, 0]), c=colour[name], lw=0.8, label=name)
        worst = np.maximum.reduceat(np.abs(values[:, 0] - source), starts)
        errors.plot(starts, worst, c=colour[name], lw=0.8)
    close.set(xlabel="sample", ylabel="value")
    errors.set(xlabel="sample", ylabel="largest error nearby")
    figure.legend(loc="outside upper left", ncols=9, frameon=False)
    return data_uri(figure)


def _near_one(panel: Axes) -> None:
    ticks = [0, 0.5, 0.9, 0.99, 0.999, 0.9999, 1]
    forward, inverse = (
        (lambda x: -np.log10(1.00001 - np.minimum(x, 1))),
        (lambda y: 1.00001 - 10**-y),
    )
    panel.set_yscale("function", functions=(forward, inverse))
    panel.set_yticks(ticks, [f"{tick:g}" for tick in ticks])
    panel.set_ylim(0, 1)
    for line in panel.lines:
        line.set_clip_on(False)


def _figure(count: int) -> tuple[Figure, list[Axes]]:
    figure = Figure((11.5, 3.4), layout="constrained")
    panels = [figure.add_subplot(1, count, index + 1) for index in range(count)]
    for panel in panels:
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(alpha=0.25)
    return figure, panels
