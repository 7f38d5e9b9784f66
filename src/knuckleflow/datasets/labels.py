"""Giving a dataset's images their labelled boxes. A fault in one image's labels costs that image alone."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from knuckleflow.anatomy import Array
from knuckleflow.datasets.classes import Classes, check_classes, of_kind, passed_over
from knuckleflow.datasets.frames import Frame, usual_frame
from knuckleflow.datasets.hands import Met, to_hand, upright_boxes
from knuckleflow.datasets.names import ImageNames, list_files
from knuckleflow.datasets.readings import Readings
from knuckleflow.datasets.record import Record
from knuckleflow.errors import InputError
from knuckleflow.formats.reading import SUFFIXES, Labels, read_labels, unreadable_sheet
from knuckleflow.formats.sheets import Sheet
from knuckleflow.hands.decoding import possible
from knuckleflow.store.digests import digest
from knuckleflow.study.labels import FORMATS, LabelSettings

# Exports keep labels and images in sister folders.
_LABEL_FOLDER = re.compile(r"(?<![^/])(labels?|annotations?|anns?)/", re.IGNORECASE)
_IMAGE_FOLDERS = ("images/", "JPEGImages/", "")
_UPLOADED = re.compile(r"(?:^|[/\\])[0-9a-f]{8}(?:-|__)([^/\\]+)$")  # Label Studio's prefix, in any of its exports
_ENOUGH = 5  # labelled images to judge a whole dataset by


def _spellings(name: str, below: str) -> Iterator[str]:
    """The likeliest first."""
    for own in [f"{below}/{name}"] * bool(below) + [name]:
        yield own
        if _LABEL_FOLDER.search(own):
            yield from (_LABEL_FOLDER.sub(folder, own) for folder in _IMAGE_FOLDERS)
    if uploaded := _UPLOADED.search(name):
        yield uploaded[1]


def image_of(sheet: Sheet, names: ImageNames, below: str = "") -> list[Record]:
    """The images that a sheet may be of: those that one of its names fits alone, or else all that any fits.

    `below` is the labels' folder, if that is inside the images'.
    """
    fits = []
    for name in sheet.names:
        fit: list[Record] = []
        for spelling in _spellings(name, below):
            if len(fit := names.candidates(spelling) or fit) == 1:
                break
        fits.append(fit)
    sure = [fit for fit in fits if len(fit) == 1] or fits
    return list({record.image: record for fit in sure for record in fit}.values())


def _chosen(found: Labels, path: Path, wanted: str | None, names: ImageNames) -> str:
    """Of several formats in one folder, that which labels the most images."""
    kinds = [kind for kind in FORMATS if found.sheets.get(kind)]
    if not kinds or (wanted and wanted not in kinds):
        held = f" as {wanted}, only as {' and '.join(kinds)}" if kinds else ""
        raise InputError(next(iter(found.unreadable.values()), f"{path} holds no labels{held}"))
    if wanted or len(kinds) == 1:
        return wanted or kinds[0]
    counts = {kind: sum(len(image_of(sheet, names)) == 1 for _, sheet in found.sheets[kind]) for kind in kinds}
    best = max(kinds, key=counts.__getitem__)
    if others := [kind for kind in kinds if counts[kind] and kind != best]:
        names.notes.append(f"{path.name} is read as {best}. Its {' and '.join(others)} labels need `box_format`.")
    return best


def _sheets(path: Path, settings: LabelSettings, names: ImageNames) -> list[tuple[str, Sheet]]:
    """Each sheet, after the name of its file."""
    alone = not path.is_dir()
    files = [path.name] if alone else list_files(path, SUFFIXES, names.notes)
    found = read_labels(path.parent if alone else path, files, settings.voc_origin, alone=alone)
    sheets = found.sheets[kind := _chosen(found, path, settings.box_format, names)]
    if kind == "voc" and found.voc_in_doubt:
        raise InputError(
            f"{path}: the VOC files don't show whether they count pixels from 0 or from 1; set the dataset's "
            "`voc_origin` to 0 if xmax - xmin is the width, or to 1 if it is a pixel less, as PASCAL defines it"
        )
    names.unread |= bool(found.unreadable)
    for file, fault in found.unreadable.items():
        if image_of(sheet := unreadable_sheet(file, fault), names) and kind in ("voc", "labelme"):
            sheets.append((file, sheet))
        elif file.lower().endswith(sheets[0][0].lower().rpartition(".")[2]):
            raise InputError(fault)
    return sheets if alone else [(f"{path.name}/{file}", sheet) for file, sheet in sheets]


class _Reader:
    def __init__(
        self, settings: LabelSettings, matched: Sequence[tuple[Record, Sheet]], readings: Readings, names: ImageNames
    ) -> None:
        self.settings, self.classes, self.readings, self.names = settings, Classes(settings.classes), readings, names
        self.usual = settings.labelled_on or usual_frame((record, sheet.size) for record, sheet in matched)
        self.context = digest([settings.model_dump(include=set(LabelSettings.model_fields)), self.usual])[:16]

    def _frame(self, record: Record, sheet: Sheet) -> Frame:
        return Frame(record, sheet.size, self.usual, self.settings)

    def _read(self, record: Record, sheet: Sheet, met: Met) -> Array:
        frame = self._frame(record, sheet)
        met["stretched", ""] += frame.stretched
        shapes = [(knuckle, shape) for shape in sheet.shapes(frame.size) if (knuckle := self.classes.of(shape, met))]
        if not shapes:
            raise InputError("no knuckle boxes")
        rectangles = frame.upright(np.array([shape.points for _, shape in shapes], dtype=float).reshape(-1, 4, 2))
        record.drawn = upright_boxes(rectangles, self.settings.rotated_boxes)
        return to_hand([knuckle for knuckle, _ in shapes], record.drawn, record, met)

    def hand(self, record: Record, sheet: Sheet) -> Array:
        status = sheet.status() if sheet.status else digest(sheet.shapes(self._frame(record, sheet).size))
        key = f"{status} {sheet.size} {record.width} {record.height} {record.orientation} {record.side} {self.context}"
        return self.readings.hand(key, partial(self._read, record, sheet))

    def attach(self, record: Record, sheets: Sequence[tuple[str, Sheet]]) -> None:
        sheets = {"first": sheets[:1], "last": sheets[-1:]}.get(self.settings.repeats or "", sheets)
        for source, sheet in sheets:
            try:
                hand = self.hand(record, sheet)
                if record.boxes is not None and not np.array_equal(hand, record.boxes, equal_nan=True):
                    raise InputError("it is labelled twice, differently; set the dataset's `repeats` to first or last")
                record.boxes, record.drawn = hand, None
            except (InputError, OSError, UnicodeError) as error:
                record.boxes, record.label_problem = None, f"{source}: {error}"
                self.names.unread |= isinstance(error, OSError)
                return
            except (AttributeError, KeyError, TypeError) as error:
                record.boxes, record.label_problem = None, f"{source}: its entry is malformed: {error!r}"
                return


def _check_whole(path: Path, labelled: Sequence[Record], unsized: bool, notes: list[str]) -> None:
    """Look for signs that the whole file was misread."""
    if len(labelled) < _ENOUGH:
        return
    some = labelled[:: 1 + len(labelled) // 1000]
    hands = np.array([record.boxes for record in some])
    if possible(hands).mean() < 0.5:
        raise InputError(
            f"{path}: most hands have fingers that cross or boxes that cover each other, such as that of "
            f"{some[int(possible(hands).argmin())].image}; check the class names, and which numbers are corners"
        )
    reach = np.nanmax(hands[..., 2:] / np.array([[(record.width, record.height)] for record in some]))
    if unsized and reach < 0.5:
        notes.append(
            f"{path.name} has boxes in the top left only. If a smaller copy was labelled, set `labelled_size`."
        )


def apply_labels(path: Path, images: Path, settings: LabelSettings, names: ImageNames, memory: Path | None) -> None:
    """Give each record its boxes, or the fault in its labels. The file `memory` remembers those that are sound."""
    sheets, by_image = _sheets(path, settings, names), defaultdict(list)
    folder = path if path.is_dir() else path.parent
    below = folder.relative_to(images).as_posix() if images in folder.parents else ""
    records = names.choose([(sheet.names[0], image_of(sheet, names, below)) for _, sheet in sheets], path)
    matched = [(record, sheet) for record, (_, sheet) in zip(records, sheets, strict=True) if record]
    if not matched:
        example = f"it has {sheets[0][1].names[0]}, and the folder {next(iter(names.records))}"
        raise InputError(f"{path} labels none of the usable images; for example, {example}")
    for record, entry in zip(records, sheets, strict=True):
        if record:
            by_image[record.image].append(entry)
    reader = _Reader(settings, matched, readings := Readings(memory), names)
    for image, own in by_image.items():
        reader.attach(names.records[image], own)
    readings.save()
    check_classes(met := readings.met(), path)
    names.notes += passed_over(met, path)
    names.notes += [f"{path.name}: {count} boxes {what}" for what, count in of_kind(met, "mended").items()]
    if stretched := met["stretched", ""]:
        note = f"{stretched} images were labelled on a copy of another shape, which is taken to be stretched"
        names.notes.append(f"{path.name}: {note}, not cropped or padded")
    unsized = not any(sheet.size or sheet.fractions for _, sheet in matched) and not settings.labelled_size
    _check_whole(path, [each for each in names.records.values() if each.boxes is not None], unsized, names.notes)
