"""Identify: whose each image is, by one method on one descriptor's features."""

import json
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from knuckleflow.anatomy import Array
from knuckleflow.datasets.selection import Selection
from knuckleflow.distances import Distance, lengths
from knuckleflow.identification.search import search
from knuckleflow.infra.child import Progress
from knuckleflow.store.digests import digest
from knuckleflow.store.identity import Identity
from knuckleflow.study.schema import Identification, Method
from knuckleflow.tasks.describe import Described
from knuckleflow.tasks.stage import Plan, Stage, plan_table

_CMC_RANKS = 100


@dataclass(frozen=True)
class Identify(Stage):
    """Takes `Described`, and gives a table with a row per answer. The metadata holds its `figures`, and the hashes
    of the `blank` images, which have no texture.
    """

    images: Selection
    used: Array  # the positions, among the images that were described, of those that the method can use
    gallery: Array | None
    distance: Distance
    method: Method
    entry: Identification

    kind = "identify"

    @property
    def effort(self) -> float:
        return len(self.images) / (10 if self.method == "svm" else 200)

    def plan(self, features: Described) -> Plan:
        keys = {"knn": {"neighbours"}, "svm": {"splits", "seed"}}[self.method]
        parameters = {"method": self.method, "distance": self.distance} | self.entry.model_dump(include=keys)
        inputs = {
            "features": features.digest,
            "identities": digest([self.images.hashes(), list(self.images.identities())]),
            "gallery": None if self.gallery is None else digest(self.gallery.tobytes()),
        }
        return plan_table(self.store, Identity(self.kind, 3, parameters, inputs), partial(self._identify, features))

    def _identify(self, described: Described, progress: Progress) -> pa.Table:
        features = described.read()
        features = features if len(self.used) == len(features) else features[self.used]
        method = self._svm if self.method == "svm" else self._knn
        parts, figures = method(features, self.images.identities(), progress)
        columns = {
            "image": np.take(self.images.hashes(), np.concatenate([part.probes for part in parts])),
            "split": np.repeat(np.arange(len(parts)), [len(part.probes) for part in parts]),
            "identity": np.concatenate([part.truth for part in parts]),
            "answer": np.concatenate([part.answers for part in parts]),
            "rank": parts[0].ranks
            if self.method == "knn"
            else pa.nulls(sum(len(part.probes) for part in parts), pa.int64()),
        }
        counts = {"length": features.shape[1], "images": len(features), "probes": len(parts[0].probes)}
        blank = np.compress(~features.any(axis=1), self.images.hashes()).tolist()
        return pa.table(columns, metadata={"figures": json.dumps(figures | counts), "blank": json.dumps(blank)})

    def _knn(self, features: Array, identities: Array, _: Progress) -> tuple[list[Any], dict[str, Any]]:
        found = search(
            features, identities, gallery=self.gallery, distance=self.distance, neighbours=self.entry.neighbours
        )
        enrolled = len(set(identities if self.gallery is None else identities[self.gallery]))
        figures = {
            "accuracy": found.accuracy,
            "rank1": found.rank1,
            "eer": found.eer,
            "cmc": found.cmc(min(enrolled, _CMC_RANKS)).tolist(),
        }
        if found.answers_with_query is not None:
            figures["accuracy_with_query"] = float((found.answers_with_query == found.truth).mean())
        return [found], figures

    def _svm(self, features: Array, identities: Array, progress: Progress) -> tuple[list[Any], dict[str, Any]]:
        from knuckleflow.identification.svm import classify

        features = features / lengths(features)[:, None] if self.distance == "cosine" else features
        splits = classify(
            features,
            identities,
            gallery=self.gallery,
            splits=self.entry.splits,
            seed=self.entry.seed,
            progress=progress,
        )
        accuracies = [split.accuracy for split in splits]
        figures = dict.fromkeys(("accuracy", "rank1"), float(np.mean(accuracies)))
        chosen = {"c": [split.c for split in splits], "gamma": [split.gamma for split in splits]}
        return splits, figures | chosen | {
            "accuracy_sd": float(np.std(accuracies, ddof=1)) if len(splits) > 1 else None
        }
