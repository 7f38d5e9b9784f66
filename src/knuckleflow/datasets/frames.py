"""From the picture that was labelled, which may be resized or not turned upright, to the image's own pixels."""

from collections.abc import Iterable

import numpy as np

from knuckleflow.anatomy import Array
from knuckleflow.datasets.record import Record
from knuckleflow.errors import InputError
from knuckleflow.formats.sheets import Size
from knuckleflow.study.labels import LabelSettings

# By EXIF orientation: whether turning upright swaps x and y, and whether it then reverses each.
_TURNS = {2: (0, 1, 0), 3: (0, 1, 1), 4: (0, 0, 1), 5: (1, 0, 0), 6: (1, 1, 0), 7: (1, 1, 1), 8: (1, 0, 1)}
_UNSET = LabelSettings()


def _shown_by(record: Record, size: Size | None) -> str | None:
    """A quarter turn changes an oblong's shape, so then the labelled size tells."""
    likeness = (size[0] - size[1]) * (record.width - record.height) if size and record.orientation > 4 else 0
    return None if not likeness else "upright" if likeness > 0 else "stored"


def usual_frame(labelled: Iterable[tuple[Record, Size | None]]) -> str | None:
    """What the images that show it were labelled on, if they agree. One tool treats all of its images alike."""
    shown = {_shown_by(*each) for each in labelled} - {None}
    return shown.pop() if len(shown) == 1 else None


class Frame:
    """The picture that one image's labels were made on. `usual` is `upright` or `stored`, if it is known."""

    def __init__(self, record: Record, size: Size | None, usual: str | None, settings: LabelSettings = _UNSET) -> None:
        self._full = record.width, record.height
        frame = (
            (settings.labelled_on or _shown_by(record, size) or usual) if record.orientation in _TURNS else "upright"
        )
        if frame is None:
            raise InputError(
                "EXIF turns the photograph, and nothing shows whether it was labelled before or after; "
                "set the dataset's `labelled_on` to upright or stored"
            )
        self._turn = _TURNS[record.orientation] if frame == "stored" else (0, 0, 0)
        self._own = (record.height, record.width) if self._turn[0] else self._full
        given = settings.labelled_size
        self.size = size or ((given.width, given.height) if given else self._own)
        crosswise = (self.size[0] - self.size[1]) * (self._own[0] - self._own[1]) < 0
        if crosswise and (not size or record.orientation > 4):  # One size stands for all, or a tool gave the other.
            self.size = self.size[1], self.size[0]
        elif crosswise:
            raise InputError(
                f"labelled at {self.size[0]:g}x{self.size[1]:g}, but the image is {record.width}x{record.height} "
                "and has no EXIF rotation; give the images as they were labelled"
            )

    @property
    def stretched(self) -> bool:
        """Whether the labelled copy had another shape, so that it may have been cropped or padded."""
        return abs(self.size[0] * self._own[1] / (self.size[1] * self._own[0]) - 1) > 0.02

    def upright(self, points: Array) -> Array:
        """Map points (..., 2)."""
        if self.size != self._own:
            points = points * np.divide(self._own, self.size)
        if not any(self._turn):
            return points
        points = points[..., ::-1] if self._turn[0] else points
        return np.where(self._turn[1:], np.subtract(self._full, points), points)

    def corners(self, box: Array) -> Array:
        """Map one box (4,), keeping its corners in order."""
        points = self.upright(box.reshape(2, 2))
        return (np.sort(points, axis=0) if any(self._turn) else points).ravel()
