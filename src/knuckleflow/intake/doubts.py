"""What is worth a look in a dataset, though a run can go on: implausible hands, and pictures that are there twice."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from knuckleflow.anatomy import KNUCKLES
from knuckleflow.datasets.record import Record
from knuckleflow.hands.pose import fit_pose, points, sides
from knuckleflow.hands.verdicts import plausible

_BOX_SIDES = (0.06, 0.7)  # in hand lengths. A knuckle's box is about 0.22.
_ALIKE = 1.5  # grey levels between two thumbnails, at every pixel
_FLAT = 8  # A thumbnail with less contrast is like too many others.


def counts(records: Sequence[Record]) -> str:
    """A dataset in a line."""
    used = [each for each in records if not each.problem]
    subjects = len({each.subject for each in used} - {None})
    parts = [f"{len(used):,} images" + f" of {subjects:,} subjects" * bool(subjects)]
    parts.append(f"{sum(each.boxes is not None for each in used):,} labelled")
    for column in ("side", "split"):
        values = Counter(getattr(each, column) or f"without a {column}" for each in used)
        parts.append(", ".join(f"{count:,} {value}" for value, count in sorted(values.items())))
    return "; ".join(parts)


def doubtful_hands(records: Sequence[Record]) -> dict[str, str]:
    """The first doubt about each labelled image that has one."""
    if not (labelled := [each for each in records if each.boxes is not None and not each.problem]):
        return {}
    hands, stated = np.array([each.boxes for each in labelled]), np.array([each.side for each in labelled], object)
    lengths, shown = abs(fit_pose(points(hands)).turn)[:, None], sides(hands)
    extents = np.sqrt((hands[..., 2:] - hands[..., :2]).prod(axis=-1)) / lengths
    doubts = {
        "its labels are no plausible hand": ~plausible(hands),
        "its labels show the other side than its metadata": shown.astype(bool)
        & stated.astype(bool)
        & (shown != stated),
        "a box is far too small or too large for its hand": ((extents < _BOX_SIDES[0]) | (extents > _BOX_SIDES[1])).any(
            axis=1
        ),
        "some of its knuckles have no label": np.isfinite(hands[..., 0]).sum(axis=1) < len(KNUCKLES),
    }
    return {labelled[row].image: doubt for doubt, rows in reversed(doubts.items()) for row in np.flatnonzero(rows)}


def lookalikes(datasets: Mapping[str, Sequence[Record]]) -> Iterator[tuple[str, str, str]]:
    """The dataset, name and doubt of each image that seems to be another one, of another dataset, subject or split."""
    from scipy.spatial import KDTree

    everything = [(name, each) for name, records in datasets.items() for each in records if not each.problem]
    thumbnails = np.frombuffer(b"".join(each.thumbnail for _, each in everything), np.uint8).reshape(-1, 64)
    if not len(kept := np.flatnonzero(np.ptp(thumbnails, axis=1) >= _FLAT)):
        return
    _, nearest = KDTree(thumbnails[kept]).query(thumbnails[kept], 4, p=np.inf, distance_upper_bound=_ALIKE)
    for row, column in zip(*np.nonzero(nearest < np.arange(len(kept))[:, None]), strict=True):
        (name, one), (other_name, other) = everything[kept[row]], everything[kept[nearest[row, column]]]
        same = "is the same file as" if one.sha256 == other.sha256 else "looks like a copy of"
        if name != other_name:
            yield name, one.image, f"it {same} {other.image} of {other_name}"
        elif one.subject != other.subject or one.split != other.split:
            differs = f"in the {other.split} split" if one.split != other.split else f"of subject {other.subject}"
            yield name, one.image, f"it {same} {other.image}, which is {differs}"
