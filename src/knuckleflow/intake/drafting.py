"""The text of a first study, with a comment on each choice."""

import json
import os
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from knuckleflow.datasets.record import Record
from knuckleflow.intake.discovery import Found, by_model

SCHEMA_FILE = "study.schema.json"
_LAYOUTS = {
    "11k": "11k Hands: subjects and sides come from HandInfo.csv, and palms are skipped",
    "polyu-hd": "CHECK: named like PolyU HD, whose hands are right hands, with the subject before the first _",
    "lfw": "LFW: one folder for each person",
    "folders": "CHECK: each folder is taken to be one subject",
}
_PAPERS_LEAST = 100  # images of each person in the face paper's subset


def name_for(text: str, default: str) -> str:
    """A name that a study allows."""
    return "-".join(re.findall(r"[^\W_]+", text))[:60] or default


def _quoted(text: str) -> str:
    plain = re.fullmatch(r"[A-Za-z./][\w./-]*", text) and text.lower() not in ("true", "false", "null", ".inf", ".nan")
    return (
        text if plain and not re.fullmatch(r"\.\d.*", text) else json.dumps(text, ensure_ascii=not text.isprintable())
    )


def _line(setting: str, comment: str = "") -> str:
    return f"{setting:<44} # {comment}" if comment else setting


class Draft:
    """A study for what was found in a folder, to be written at `output`."""

    def __init__(self, found: Found, name: str, output: Path, model: Path | None, side: str | None) -> None:
        self.found, self.name, self.output, self.model, self.side = found, name, output, model, side
        self.least_images, self.turned = 1, 0
        self.entries: dict[str, str] = {}  # by key of the study
        self.dropped: dict[str, str] = {}  # why an entry is only a comment

    @property
    def from_keypoints(self) -> bool:
        return bool(self.found.keypoints and not (self.found.boxes or self.model))

    def choose_entries(self, records: Sequence[Record]) -> None:
        """Ask for whatever the dataset's images allow."""
        name, found = _quoted(self.name), self.found
        subjects, train = (
            Counter(each.subject for each in records if each.subject),
            f"train: {name}, " * (not self.model),
        )
        self.turned = sum("`labelled_on`" in each.label_problem for each in records)
        if found.boxes or self.from_keypoints:
            self.entries["localisation"] = _line(f"  - {{{train}test: [{name}]}}", "finds knuckles, and scores them")
        if self.entries or self.model:
            entry = f"  - {{{train}datasets: [{name}], matchers: [crease]}}"
            self.entries["matching"] = _line(entry, "compares every hand with every other")
        elif found.layout in ("lfw", "folders"):
            many = found.layout == "lfw" and sum(count >= _PAPERS_LEAST for count in subjects.values()) > 1
            self.least_images = _PAPERS_LEAST if many else 2
            entry = f"  - {{dataset: {name}, descriptors: [elp-upright], methods: [knn]}}"
            self.entries["identification"] = _line(entry, "by whole images")

    def _path(self, path: Path) -> str:
        """Relative, if the study and the data can move together."""
        relative = os.path.relpath(path, self.output.parent)
        return _quoted(str(path) if relative.startswith(f"..{os.sep}..") else Path(relative).as_posix())

    def _labels(self) -> list[str]:
        found, lines = self.found, []
        if found.boxes:
            lines.append(_line(f"boxes: {self._path(found.boxes)}"))
            lines.append(_line(f"box_format: {found.box_format}"))
            setting = "model_labelled: true" if by_model(found.boxes) else "# model_labelled: true"
            lines.append(_line(setting, "if a model made the boxes; every table then says so"))
        if found.voc_in_doubt:
            lines.append(_line("voc_origin: 0", "CHECK: the files don't show it. 1 if the first pixel is 1."))
        if self.turned:
            lines.append(_line("# labelled_on: upright", f"CHECK: or stored. EXIF turns {self.turned} of the images."))
        tools = {name_for(path.stem, "keypoints"): self._path(path) for path in found.keypoints}
        listed = f"keypoints: {{{', '.join(f'{_quoted(name)}: {path}' for name, path in tools.items())}}}"
        if tools and found.boxes and by_model(found.boxes):
            lines.append(_line(f"# {listed}", "Don't score a tool against boxes made from it."))
        elif tools and (found.boxes or self.from_keypoints):
            lines.append(_line(listed, "another tool's landmarks"))
        if self.from_keypoints:
            lines.append(
                _line(f"boxes_from: {_quoted(next(iter(tools)))}", "There are no labels, so these make boxes.")
            )
        return lines

    def _dataset(self) -> list[str]:
        found = self.found
        lines = [_line(f"images: {self._path(found.images)}", f"{found.count:,} files")]
        lines += [_line(f"layout: {found.layout}", _LAYOUTS[found.layout])] if found.layout else []
        lines += [f"identity_folder: {found.identity_folder}"] * bool(found.identity_folder)
        lines += [_line(f"min_images: {self.least_images}", "for each subject")] * (self.least_images > 1)
        if found.metadata:
            lines.append(f"metadata: {self._path(found.metadata)}")
        elif not found.layout:
            lines.append(_line("# metadata: metadata.csv", "with the columns image, subject and side"))
        if found.breakdowns:
            lines.append(
                _line(f"breakdowns: [{', '.join(map(_quoted, found.breakdowns))}]", "results by these columns")
            )
        lines += [f"side: {self.side}"] * bool(self.side)
        lines += [
            _line("split: folders", "Without a test folder, the validation folder is tested on.")
        ] * found.split_folders
        return lines + self._labels()

    def text(self) -> str:
        """The YAML."""
        lines = [
            f"# yaml-language-server: $schema={SCHEMA_FILE}",
            "# Paths are relative to this file. `knuckleflow check` tests it, and `knuckleflow run` runs it.",
            f"name: {_quoted(self.name)}",
            _line("recipe: light", "for a CPU; full is for GPUs, and smoke tries every stage"),
            "datasets:",
            f"  {_quoted(self.name)}:",
            *(f"    {line}" for line in self._dataset()),
        ]
        if self.model:
            name = _quoted(name_for(self.model.name, "model"))
            lines += ["detectors:", _line(f"  - {{name: {name}, model: {self._path(self.model)}}}", "used as it is")]
        elif "identification" not in self.entries:
            lines.append(_line("detectors: [heatmap]", "The paper's are yolov2, yolov3, frcnn50 and frcnn101."))
        for key, entry in self.entries.items():
            why = " ".join(self.dropped.get(key, "").split())
            lines += [f"# No {key} yet: {why}", f"# {key}:", f"# {entry}"] if why else [f"{key}:", entry]
        return "\n".join([*lines, _line("# photographs: false", "leaves them out of the report, for sharing"), ""])
