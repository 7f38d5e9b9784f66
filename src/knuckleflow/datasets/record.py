"""What is known about one image of a dataset."""

from dataclasses import dataclass, field

from knuckleflow.anatomy import Array, Side


@dataclass
class Record:
    """An image while its dataset is being read. `problem` says why it can't be used at all."""

    image: str
    sha256: str = ""
    thumbnail: bytes = b""
    width: int = 0
    height: int = 0
    orientation: int = 1  # EXIF's
    subject: str | None = None
    side: Side | None = None
    split: str | None = None
    boxes: Array | None = None  # (12, 4), NaN for an unlabelled knuckle
    drawn: Array | None = None  # (n, 4): the boxes of labels that have a fault
    traits: dict[str, str] = field(default_factory=dict)  # by metadata column, in lower case
    problem: str = ""
    label_problem: str = ""
