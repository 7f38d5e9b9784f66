"""The report's charts. Each is kept as its numbers, so that it can be drawn again in any format."""

import base64
import io
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from knuckleflow.anatomy import Array

FILE = "charts.json"  # in a run's folder
_SHOWN = 300  # the most identities in a confusion matrix
_POINTS = 200  # of a training curve
_DOTS = 144  # per inch; the page shows them at 96


@dataclass(frozen=True)
class Chart:
    """`kind` names a function of `plots`, and `data` is its arguments."""

    caption: str
    kind: str
    inches: Sequence[float]
    data: dict[str, Any]
    photograph: bool = False  # whether it shows one

    def picture(self, format: str) -> bytes:
        """As png, pdf or svg."""
        from matplotlib import rc_context
        from matplotlib.figure import Figure

        from knuckleflow.report import plots

        # A name with two dollar signs is no formula, and one in a script that the font lacks is worth no warning.
        style: Any = {"text.parse_math": False, "font.size": 9, "pdf.fonttype": 42}
        with rc_context(style), warnings.catch_warnings(action="ignore"):
            figure = Figure((self.inches[0], self.inches[1]), layout="constrained")
            getattr(plots, self.kind)(figure, **self.data)
            figure.savefig(file := io.BytesIO(), format=format, dpi=_DOTS)
        return file.getvalue()

    def png(self) -> str:
        """In base64."""
        return base64.b64encode(self.picture("png")).decode()


def curves(caption: str, across: str, up: str, lines: Mapping[str, Mapping[int, float]]) -> Chart:
    """Rates against whole numbers."""
    points = {name: [list(own), list(own.values())] for name, own in lines.items()}
    return Chart(
        caption, "curves", (5.7 if len(lines) > 5 else 3.7, 3.4), {"across": across, "up": up, "lines": points}
    )


def loss_curves(caption: str, losses: Mapping[str, Array]) -> Chart:
    """Each model's loss by step, as the means of runs of steps."""
    lines = {}
    for name, own in losses.items():
        runs = np.array_split(own, min(len(own), _POINTS))
        lines[name] = [np.cumsum([len(run) for run in runs]).tolist(), [float(run.mean()) for run in runs]]
    return Chart(caption, "losses", (5.2, 3), {"lines": lines})


def det_curves(caption: str, lines: Mapping[str, Sequence[Sequence[float]]]) -> Chart:
    """False non-match against false match rates."""
    return Chart(caption, "det", (3.7, 3.4), {"lines": lines})


def tippett_plot(caption: str, lines: Mapping[str, Sequence[Sequence[float]]]) -> Chart:
    """For some log10 ratios, the shares of genuine and of impostor pairs whose ratio is greater."""
    return Chart(caption, "tippett", (3.7, 3.4), {"lines": lines})


def confusion_matrix(caption: str, truth: Sequence[str], answers: Sequence[str]) -> Chart:
    """Each true identity's answers. Of very many identities, those most often mistaken."""
    pairs, names = Counter(zip(truth, answers, strict=True)), sorted({*truth, *answers})
    if len(names) > _SHOWN:
        mistaken = Counter(name for pair in pairs.elements() if pair[0] != pair[1] for name in pair)
        names = sorted(sorted(names, key=lambda name: -mistaken[name])[:_SHOWN])
        caption += f": the {_SHOWN} identities most often mistaken"
    counts, totals = [[pairs[true, answer] for answer in names] for true in names], Counter(truth)
    data = {"names": names, "counts": counts, "totals": [totals[name] or 1 for name in names]}
    return Chart(caption, "confusion", (3.6, 3.4), data)


def code_maps(caption: str, image: Array, maps: Mapping[str, Array]) -> Chart:
    """An image beside its maps of codes, from 0 to 1."""
    panels = {"image": image / np.iinfo(image.dtype).max, **maps}
    height = float(np.clip(1.5 * image.shape[0] / image.shape[1], 0.6, 3))
    return Chart(caption, "maps", (1.5 * len(panels), height + 0.3), {"panels": panels}, photograph=True)
