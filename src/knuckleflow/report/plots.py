"""Drawing each kind of chart on a Matplotlib figure."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from scipy.special import ndtri

from knuckleflow.anatomy import Array

_Lines = Mapping[str, Sequence[Sequence[float]]]
_NAMED = 12  # the most identities that a confusion matrix names


def _axes(figure: Figure, across: str, up: str) -> Any:
    axes = figure.subplots(subplot_kw={"xlabel": across, "ylabel": up})
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.3)
    return axes


def curves(figure: Figure, across: str, up: str, lines: _Lines) -> None:
    axes = _axes(figure, across, up)
    for (name, (numbers, rates)), marker in zip(lines.items(), cycle("os^vD<>")):
        every = 1 + len(numbers) // 21
        axes.plot(numbers, 100 * np.array(rates), marker=marker, markersize=4, markevery=every, label=name)
    low, high = axes.get_ylim()
    axes.set_ylim(low, min(high, 100 + (100 - low) / 30))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.legend(fontsize=8)


def losses(figure: Figure, lines: _Lines) -> None:
    axes = _axes(figure, "Step", "Loss (each detector has its own)")
    for name, (steps, values) in lines.items():
        axes.plot(steps, values, label=name)
    axes.set_ylim(bottom=min(0, axes.get_ylim()[0]))
    axes.legend(fontsize=8)


def det(figure: Figure, lines: _Lines) -> None:
    """On the scale of normal deviates. A rate of 0 is at the bottom."""
    axes, ticks = _axes(figure, "False match rate %", "False non-match rate %"), np.array([0.01, 0.1, 1, 5, 20, 50])
    for name, rates in lines.items():
        axes.step(*ndtri(np.clip(rates, [[1e-6], [1.1e-5]], 0.999)), where="post", label=name)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_ticks(ndtri(ticks / 100), [f"{tick:g}" for tick in ticks])
    axes.set(xlim=ndtri([1e-5, 0.6]), ylim=ndtri([1e-5, 0.6]))
    axes.legend(fontsize=8)


def tippett(figure: Figure, lines: _Lines) -> None:
    axes = _axes(figure, "log10 likelihood ratio", "Pairs above it %")
    for name, (log_ratios, genuine, impostor) in lines.items():
        (line,) = axes.step(log_ratios, 100 * np.array(genuine), where="post", label=name)
        axes.step(log_ratios, 100 * np.array(impostor), "--", where="post", color=line.get_color())
    axes.axvline(0, color="grey", linewidth=0.8)
    axes.legend(fontsize=8)


def confusion(figure: Figure, names: Sequence[str], counts: Sequence[Sequence[int]], totals: Sequence[int]) -> None:
    """Shaded by the root of each answer's share, which keeps a single mistake in sight."""
    shares = np.array(counts) / np.array(totals)[:, None]
    axes = figure.subplots(subplot_kw={"xlabel": "Answer", "ylabel": "True identity"})
    axes.imshow(np.sqrt(shares), cmap="Blues", vmin=0, vmax=1)
    if len(names) <= _NAMED:
        labels = [name if len(name) <= 20 else f"{name[:19]}…" for name in names]
        axes.set_xticks(range(len(names)), labels, rotation=45, ha="right", fontsize=8)
        axes.set_yticks(range(len(names)), labels, fontsize=8)
        for (row, column), share in np.ndenumerate(shares):
            colour = "white" if share > 0.36 else "black"
            axes.text(column, row, str(counts[row][column]), ha="center", va="center", color=colour, fontsize=8)


def maps(figure: Figure, panels: Mapping[str, Array]) -> None:
    """Windows that have no code are blue."""
    for axes, (title, panel) in zip(figure.subplots(1, len(panels)), panels.items(), strict=True):
        axes.imshow(panel, cmap=colormaps["gray"].with_extremes(bad="#3b6ea5"), vmin=0, vmax=1, interpolation="nearest")
        axes.set_title(title, fontsize=9)
        axes.set_axis_off()
