"""Which images of a study are trained on, scored and matched, and why the others are not."""

from collections import Counter
from collections.abc import Collection, Mapping

import numpy as np

from knuckleflow.anatomy import Array
from knuckleflow.datasets.names import in_gallery
from knuckleflow.datasets.selection import Selection
from knuckleflow.datasets.splits import hashed_split
from knuckleflow.errors import InputError
from knuckleflow.identification.needs import FOLDS, SVM_IMAGES, SVM_MOST_IMAGES
from knuckleflow.images import View
from knuckleflow.matching.roster import MOST_GENUINE, MOST_OF_A_HAND, MOST_VALUES
from knuckleflow.study.settings import Handedness

_NO_SIDE = (
    "its side is unknown; set the dataset's `side`, give `metadata` a `side` column, or add the `heatmap` detector"
)
_NO_SUBJECT = "its subject is unknown; set the dataset's `layout`, or give `metadata` a `subject` column"
_NO_SPLIT = "it is in no split; give it a `split` or a `subject` in the metadata"


def _check_gallery(name: str, pattern: str | None, gallery: Array, images: Selection) -> None:
    if gallery.all() or not gallery.any():
        share, example = "every" if gallery.all() else "no", min(images.column("image"))
        raise InputError(f"dataset {name}: `gallery: {pattern}` matches {share} image; their names are like {example}")


class Protocol:
    """Narrows datasets to each use. Whatever it leaves out is named, and a use left with no image is an error."""

    def __init__(self, datasets: Mapping[str, Selection], populations: Mapping[str, object]) -> None:
        """Datasets with equal `populations` number their subjects alike."""
        self.datasets, self.populations = datasets, populations
        self.left_out: dict[tuple[str, str, str], None] = {}  # dataset, image and reason, in order
        self.notes: dict[str, None] = {}

    def _keep(self, name: str, images: Selection, kept: Array, use: str, reason: str | Array) -> Selection:
        reasons = np.broadcast_to(np.asarray(reason, dtype=object), len(images))
        dropped = list(zip(images.column("image")[~kept], reasons[~kept], strict=True))
        if not kept.any():
            dropped += [(image, why) for dataset, image, why in self.left_out if dataset == name]
            usual = Counter(why for _, why in dropped).most_common(1)[0][0]
            example = next(image for image, why in dropped if why == usual)
            raise InputError(f"dataset {name} has no usable image for {use}. For example, {example}: {usual}")
        self.left_out |= dict.fromkeys((name, image, why) for image, why in dropped)
        return images[kept]

    def _split(self, name: str, split: str) -> Selection:
        images = self.datasets[name]
        images = self._keep(name, images, images.has("split"), f"its {split} split", _NO_SPLIT)
        chosen = images[images.column("split") == split]
        if not len(chosen):
            raise InputError(f"dataset {name} has no image in its {split} split; check its `split` key or column")
        return chosen

    def handed(self, name: str, images: Selection, handedness: Handedness) -> Selection:
        """The images that can be shown under a handedness."""
        if handedness == "m1":
            return images
        return self._keep(name, images, images.has("side"), "handedness m2", _NO_SIDE)

    def labelled(self, name: str, images: Selection, use: str = "scoring localisation") -> Selection:
        """The images whose labels are sound."""
        problems = images.column("label_problem")
        return self._keep(name, images, images.has("boxes"), use, np.where(problems == "", "no labels", problems))

    def _held_out(self, name: str, images: Selection) -> Array:
        """A quarter of the training subjects, unless the metadata names validation images."""
        if (self.datasets[name].column("split") == "validation").any():
            return np.zeros(len(images), bool)
        held = np.array([hashed_split(f"validation of {owner}", 0.75) == "test" for owner in images.owners()])
        if held.all() or not held.any():
            raise InputError(f"dataset {name} has too few training subjects to tune a fusion; give `validation` images")
        return held

    def training(self, name: str, handedness: Handedness, validating: bool = False) -> Selection:
        """The labelled images of the training split. Their labels give any side that is unknown."""
        images = self.labelled(name, self._split(name, "train"), "training")
        images = images[~self._held_out(name, images)] if validating else images
        if handedness == "m1":
            return images
        return self.handed(name, images.with_sides(images.truth()), handedness).mirroring_left()

    def validation(self, name: str) -> Selection:
        """The labelled images that a fusion is tuned on."""
        images = self.labelled(name, self._split(name, "train"), "training")
        held = self._held_out(name, images)
        return images[held] if held.any() else self.labelled(name, self._split(name, "validation"), "tuning")

    def testing(self, name: str, train: Collection[str], trained_on: Collection[str]) -> Selection:
        """The images to predict on: no model has seen them, or any other image of their subjects."""
        everything = self.datasets[name]
        images = self._split(name, "test") if name in train else everything
        if name in train and not everything.has("subject").any():
            self.notes[f"{name} has no subject ids, so one person may be in both of its splits."] = None
        subjects = images.column("subject")
        unseen = np.array([image not in trained_on for image in images.hashes()])
        for other, source in self.datasets.items():
            pairs = zip(source.hashes(), source.column("subject"), strict=True)
            seen = {subject for image, subject in pairs if subject and image in trained_on}
            if self.populations[other] == self.populations[name]:
                unseen &= [subject not in seen for subject in subjects]
            elif shared := seen.intersection(subjects):
                note = (
                    f"{name} and the training images of {other} share {len(shared)} subject ids, such as {min(shared)}."
                )
                self.notes[f"{note} They count as different people; if they aren't, give both one `metadata` file."] = (
                    None
                )
        return self._keep(name, images, unseen, "testing", "a model was trained on this image or its subject")

    def _whose(self, name: str, images: Selection, use: str, sides_found: bool) -> Selection:
        images = self._keep(name, images, images.has("subject"), use, _NO_SUBJECT)
        return images if sides_found else self._keep(name, images, images.has("side"), use, _NO_SIDE)

    def fine_tuning(self, name: str, sides_found: bool) -> Selection:
        """The images of the training split whose hand is known."""
        images = self._whose(name, self._split(name, "train"), "fine-tuning", sides_found)
        if len(set(images.column("subject"))) < 2:
            raise InputError(f"dataset {name}: fine-tuning needs two subjects or more in its train split")
        return images

    def matchable(self, name: str, images: Selection, sides_found: bool, gallery: str | None) -> Selection:
        """The images whose hand is known, if they hold both genuine and impostor pairs."""
        roster = (images := self._whose(name, images, "matching", sides_found)).roster(gallery)
        if roster.gallery is not None:
            _check_gallery(name, gallery, roster.gallery, images)
        if not roster.people.any() or not roster.paired.any():
            where = ", one in the gallery and one not" * bool(gallery)
            raise InputError(f"dataset {name}: matching needs two subjects or more, and two images of some hand{where}")
        for what, count, most in (
            ("genuine pairs", roster.genuine_pairs.sum(), MOST_GENUINE),
            ("images of one hand", np.bincount(roster.hands).max(), MOST_OF_A_HAND),
            ("values in its `breakdowns`", len(roster.values[0]) - 1, MOST_VALUES),
        ):
            if count > most:
                raise InputError(f"dataset {name}: matching takes up to {most:,} {what}, and it has {count:,}")
        return images

    def describable(self, name: str, descriptor: str, smallest: tuple[int, int], view: View) -> Selection:
        """The images whose identity is known, and that are large enough for a descriptor."""
        images = self.datasets[name]
        images = self._keep(name, images, images.has("subject"), "identification", _NO_SUBJECT)
        if images.has("side").any():
            images = self._keep(name, images, images.has("side"), "identification", _NO_SIDE)
        heights, widths = view.shapes(images.column("height"), images.column("width"))
        reason = f"it is too small for {descriptor}, which needs a width of {smallest[1]} and a height of {smallest[0]}"
        return self._keep(name, images, (heights >= smallest[0]) & (widths >= smallest[1]), descriptor, reason)

    def identifiable(
        self, name: str, images: Selection, pattern: str | None, method: str
    ) -> tuple[Array, Array | None]:
        """The positions of the images that a method can use, and among those the mask of any gallery."""
        names, (_, labels) = images.column("image"), np.unique(images.identities(), return_inverse=True)
        gallery = np.array([not pattern or in_gallery(image, pattern) for image in names])
        if pattern:
            _check_gallery(name, pattern, gallery, images)
        enrolled, where = np.bincount(labels, gallery)[labels], " in the gallery" * bool(pattern)
        used = np.ones(len(images), bool)
        if method == "svm":
            least = FOLDS if pattern else SVM_IMAGES
            self._keep(
                name, images, used := enrolled >= least, "an SVM", f"an SVM needs {least} images of its identity{where}"
            )
            if used.sum() > SVM_MOST_IMAGES:
                raise InputError(
                    f"dataset {name}: an SVM takes up to {SVM_MOST_IMAGES:,} images, and it has {used.sum():,}"
                )
        else:
            reason = f"no other image of its identity is{where or ' there'}, so it is only an impostor"
            self._keep(name, images, enrolled > (0 if pattern else 1), "a search", reason)
        if len(set(labels[used & gallery])) < 2 or (pattern and not (used & ~gallery & (enrolled > 0)).any()):
            raise InputError(
                f"dataset {name}: {method} needs two identities or more{where}, and a probe of one of them"
            )
        return np.flatnonzero(used), gallery[used] if pattern else None
