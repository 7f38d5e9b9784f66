"""Nearest-neighbour search: k-NN votes, ranks and the EER, from one pass over the distances in blocks."""

from dataclasses import dataclass

import numpy as np

from knuckleflow.anatomy import Array
from knuckleflow.distances import DISTANCES, Distance
from knuckleflow.errors import InputError, unknown
from knuckleflow.metrics.verification import DistanceCounts

_BLOCK_PAIRS = 2**22


@dataclass(frozen=True)
class Search:
    """What was found for each probe whose identity is in the gallery. Other probes are only impostors."""

    probes: Array  # their positions among all the images
    truth: Array
    answers: Array
    ranks: Array  # of the true identity among the gallery's, from 1; a tie counts against it
    answers_with_query: Array | None  # if each probe were among its own neighbours; only without a gallery
    eer: float

    @property
    def accuracy(self) -> float:
        return float((self.answers == self.truth).mean())

    @property
    def rank1(self) -> float:
        return float((self.ranks == 1).mean())

    def cmc(self, ranks: int) -> Array:
        """The share of probes whose identity is within each rank, from 1."""
        return np.asarray(np.bincount(self.ranks, minlength=ranks + 1).cumsum()[1 : ranks + 1] / len(self.ranks))


def _vote(neighbours: Array) -> Array:
    """The commonest label in each row of (n, k), which runs from near to far. A tie goes to the nearest."""
    votes = (neighbours[:, :, None] == neighbours[:, None]).sum(axis=2)
    return np.asarray(neighbours[np.arange(len(neighbours)), votes.argmax(axis=1)])


def labelled(features: Array, identities: Array, gallery: Array | None) -> tuple[Array, Array, Array, Array]:
    """Check a method's arguments. Gives the identities' names, each image's number among them, and two masks.

    They are of the images that may be learnt from, and of those that may be asked about. An image whose features are
    all zero has no texture, and is in neither: it would be nearer to most images than their own identity is.
    """
    if np.ndim(features) != 2 or np.shape(identities) != (len(features),):
        raise InputError(
            f"features {np.shape(features)} must have one row for each of the identities {np.shape(identities)}"
        )
    if any(name is None or name != name for name in identities):
        raise InputError("an identity is None or NaN; leave out the images whose identity is unknown")
    if gallery is not None and (np.shape(gallery) != (len(features),) or np.asarray(gallery).dtype != bool):
        raise InputError("`gallery` must be one true or false for each row of features")
    textured = np.any(features, axis=1)
    if 2 * textured.sum() <= len(textured):
        raise InputError(
            f"{(~textured).sum()} of the {len(textured)} images have no textured window; for ELP raise `homogeneity`, "
            "or give `bits` if they use only part of their range"
        )
    names, labels = np.unique(identities, return_inverse=True)
    return (
        (names, labels, textured, textured)
        if gallery is None
        else (names, labels, textured & gallery, textured & ~np.asarray(gallery))
    )


def search(
    features: Array,
    identities: Array,
    *,
    gallery: Array | None = None,
    distance: Distance = "chi-squared",
    neighbours: int = 5,
) -> Search:
    """Look for each probe in the images of the mask `gallery`, or without one for each image among all the others."""
    if distance not in DISTANCES:
        raise InputError(unknown("distance", distance, DISTANCES))
    names, labels, *masks = labelled(features := np.asarray(features), identities, gallery)
    (known, probes), own = map(np.flatnonzero, masks), int(gallery is None)
    enrolled = np.bincount(labels[known], minlength=len(names))
    if not (enrolled[labels[probes]] > own).any() or np.count_nonzero(enrolled) < 2 or neighbours < 1:
        raise InputError("a search needs a gallery of two identities or more, a probe of one of them, and a neighbour")

    by_identity = np.argsort(labels[known], kind="stable")
    present, starts = np.unique(labels[known][by_identity], return_index=True)
    candidates, counts = features if len(known) == len(features) else features[known], DistanceCounts()
    nearest, ranks, rows = [], [], max(1, _BLOCK_PAIRS // len(known))
    for start in range(0, len(probes), rows):
        block = probes[start : start + rows]
        distances = DISTANCES[distance](features[block], candidates)
        same, other = labels[block, None] == labels[known], block[:, None] != known
        counts.add(distances[same & other], distances[~same])
        distances[~other] = np.inf
        nearest.append(
            labels[known][np.argsort(distances, axis=1, kind="stable")[:, : min(neighbours, len(known) - own)]]
        )
        closest = np.minimum.reduceat(distances[:, by_identity], starts, axis=1)  # to each identity
        genuine = np.where(present == labels[block, None], closest, np.inf).min(axis=1, keepdims=True)
        ranks.append((closest <= genuine).sum(axis=1))

    scored = enrolled[labels[probes]] > own
    found, truth = np.concatenate(nearest)[scored], labels[probes[scored]]
    # The query votes, but the nearest other image still breaks a tie.
    with_query = names[_vote(np.column_stack([found[:, : neighbours - 1], truth]))] if own else None
    return Search(
        probes[scored], names[truth], names[_vote(found)], np.concatenate(ranks)[scored], with_query, counts.eer()
    )
