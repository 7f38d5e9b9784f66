"""The report's charts, as PNG pictures. Matplotlib loads with the first."""

import base64
import io
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import cycle
from typing import Any

import numpy as np

from knuckleflow.anatomy import Array

_NAMED, _SHOWN = 12, 300  # the most identities that a confusion matrix names, and that it shows
_DOTS = 144  # per inch; the page shows them at 96


@dataclass
class Chart:
    """A picture, and its width on the page in pixels."""

    caption: str
    width: int
    png: str = ""  # base64


@contextmanager
def _drawing(caption: str, width: float, height: float) -> Iterator[tuple[Chart, Any]]:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    # A name with two dollar signs is no formula, and one in a script that the font lacks is worth no warning.
    with rc_context({"text.parse_math": False, "font.size": 9}), warnings.catch_warnings(action="ignore"):
        chart, figure = Chart(caption, round(96 * width)), Figure((width, height), layout="constrained")
        yield chart, figure
        figure.savefig(png := io.BytesIO(), format="png", dpi=_DOTS)
        chart.png = base64.b64encode(png.getvalue()).decode()


def curves(caption: str, across: str, up: str, lines: Mapping[str, Mapping[int, float]]) -> Chart:
    """Rates against whole numbers."""
    with _drawing(caption, 5.7, 3.6) as (chart, figure):
        axes = figure.subplots(subplot_kw={"xlabel": across, "ylabel": up})
        for (name, points), marker in zip(lines.items(), cycle("os^vD<>")):
            rates = 100 * np.array(list(points.values()))
            axes.plot(list(points), rates, marker=marker, markersize=4, markevery=1 + len(points) // 20, label=name)
        axes.xaxis.get_major_locator().set_params(integer=True)
        axes.grid(alpha=0.3)
        axes.legend(fontsize=8)
    return chart


def det_curves(caption: str, lines: Mapping[str, Sequence[Sequence[float]]]) -> Chart:
    """False non-match against false match rates, on the scale of normal deviates. A rate of 0 is at the bottom."""
    from scipy.special import ndtri

    ticks = np.array([0.001, 0.01, 0.1, 1, 5, 20, 50])
    with _drawing(caption, 3.9, 3.6) as (chart, figure):
        axes = figure.subplots(subplot_kw={"xlabel": "False match rate %", "ylabel": "False non-match rate %"})
        for name, rates in lines.items():
            axes.step(*ndtri(np.clip(rates, [[1e-6], [1.1e-5]], 0.999)), where="post", label=name)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_ticks(ndtri(ticks / 100), [f"{tick:g}" for tick in ticks])
        axes.set(xlim=ndtri([1e-5, 0.6]), ylim=ndtri([1e-5, 0.6]))
        axes.grid(alpha=0.3)
        axes.legend(fontsize=8)
    return chart


def tippett_plot(caption: str, lines: Mapping[str, Sequence[Sequence[float]]]) -> Chart:
    """For some log10 ratios, the shares of genuine and of impostor pairs whose ratio is greater."""
    with _drawing(caption, 3.9, 3.6) as (chart, figure):
        axes = figure.subplots(subplot_kw={"xlabel": "log10 likelihood ratio", "ylabel": "Pairs above it %"})
        for name, (log_ratios, genuine, impostor) in lines.items():
            (line,) = axes.step(log_ratios, 100 * np.array(genuine), where="post", label=name)
            axes.step(log_ratios, 100 * np.array(impostor), "--", where="post", color=line.get_color())
        axes.axvline(0, color="grey", linewidth=0.8)
        axes.grid(alpha=0.3)
        axes.legend(fontsize=8)
    return chart


def confusion_matrix(caption: str, truth: Sequence[str], answers: Sequence[str]) -> Chart:
    """Each true identity's answers, shaded by their share. Of very many identities, those most often mistaken."""
    pairs, names = Counter(zip(truth, answers, strict=True)), sorted({*truth, *answers})
    if len(names) > _SHOWN:
        mistaken = Counter(name for pair in pairs.elements() if pair[0] != pair[1] for name in pair)
        names = sorted(sorted(names, key=lambda name: -mistaken[name])[:_SHOWN])
        caption += f": the {_SHOWN} identities most often mistaken"
    counts, totals = np.array([[pairs[true, answer] for answer in names] for true in names]), Counter(truth)
    shares = counts / np.array([[totals[name] or 1] for name in names])
    with _drawing(caption, 3.6, 3.4) as (chart, figure):
        axes = figure.subplots(subplot_kw={"xlabel": "Answer", "ylabel": "True identity"})
        axes.imshow(np.sqrt(shares), cmap="Blues", vmin=0, vmax=1)  # The root keeps a single mistake in sight.
        if len(names) <= _NAMED:
            labels = [name if len(name) <= 20 else f"{name[:19]}…" for name in names]
            axes.set_xticks(range(len(names)), labels, rotation=45, ha="right", fontsize=8)
            axes.set_yticks(range(len(names)), labels, fontsize=8)
            for (row, column), count in np.ndenumerate(counts):
                colour = "white" if shares[row, column] > 0.36 else "black"
                axes.text(column, row, count, ha="center", va="center", color=colour, fontsize=8)
    return chart


def code_maps(caption: str, image: Array, maps: Mapping[str, Array]) -> Chart:
    """An image beside its maps of codes, from 0 to 1. Windows that have none are blue."""
    from matplotlib import colormaps

    panels = {"image": image / np.iinfo(image.dtype).max, **maps}
    height = float(np.clip(1.5 * image.shape[0] / image.shape[1], 0.6, 3))
    with _drawing(caption, 1.5 * len(panels), height + 0.3) as (chart, figure):
        for axes, (title, panel) in zip(figure.subplots(1, len(panels)), panels.items(), strict=True):
            axes.imshow(
                panel, cmap=colormaps["gray"].with_extremes(bad="#3b6ea5"), vmin=0, vmax=1, interpolation="nearest"
            )
            axes.set_title(title, fontsize=9)
            axes.set_axis_off()
    return chart
