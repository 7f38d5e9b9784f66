"""Dividing a dataset into training and test images that share no subject."""

from collections.abc import Collection

from knuckleflow.datasets.metadata import SPLITS
from knuckleflow.datasets.names import original_of
from knuckleflow.datasets.record import Record
from knuckleflow.errors import InputError
from knuckleflow.store.digests import digest


def hashed_split(subject: str, share: float) -> str:
    """A subject's split. It depends on nothing else, so it holds still as the dataset grows."""
    return "train" if int(digest(subject.encode())[:8], 16) < share * 16**8 else "test"


def folder_split(image: str) -> str | None:
    """The split that one of an image's folders is named after."""
    return next(filter(None, map(SPLITS.get, image.lower().split("/")[:-1])), None)


def assign_splits(records: Collection[Record], split: str | float | None) -> None:
    """Set each record's split: from the dataset's `split` key, else from its column, else by hash, half and half.

    Without any subject ids, each photograph stands for one. Where only some have one, the others get no split.
    """
    if split == "folders":
        named = [folder_split(record.image) for record in records]
        tested = "test" if "test" in named else "validation"
        for record, own in zip(records, named, strict=True):
            record.split = "test" if own == tested else own
    if split == "folders" or (split is None and any(record.split for record in records)):
        _check_disjoint(records)
        return
    identified = any(record.subject for record in records)
    for record in records:
        if isinstance(split, str):
            record.split = split
        else:
            subject = record.subject if identified else original_of(record.image) or record.sha256
            record.split = hashed_split(subject, split or 0.5) if subject else None


def _check_disjoint(records: Collection[Record]) -> None:
    trained = {record.subject: record.image for record in records if record.subject and record.split == "train"}
    tested = {record.subject: record.image for record in records if record.split == "test"}
    if both := sorted(subject for subject in trained if subject in tested):
        raise InputError(
            "\n".join(
                f"the split puts subject {subject} in both train ({trained[subject]}) and test ({tested[subject]}); "
                "give each subject one split"
                for subject in both
            )
        )
