"""Match: one detector's described knuckles on one dataset, all against all."""

from dataclasses import dataclass

import pyarrow as pa

from knuckleflow.distances import Distance
from knuckleflow.infra.child import Progress
from knuckleflow.matching import matching_metrics
from knuckleflow.store.digests import digest
from knuckleflow.store.identity import Identity
from knuckleflow.tasks.describe import Described
from knuckleflow.tasks.stage import Plan, Stage, plan_table


@dataclass(frozen=True)
class Match(Stage):
    """Takes `Described`, and gives a table with a row per region."""

    distance: Distance

    kind = "match"

    def plan(self, features: Described) -> Plan:
        subjects, sides = features.images.column("subject"), features.images.column("side").astype(str)
        inputs = {"features": features.digest, "hands": digest([features.images.hashes(), list(subjects), list(sides)])}

        def compute(_: Progress) -> pa.Table:
            rows = matching_metrics(features.read(), subjects, sides, self.distance)
            return pa.Table.from_pylist(rows, metadata={"distance": self.distance})

        return plan_table(
            self.store,
            Identity(self.kind, 2, {"distance": self.distance}, inputs),
            compute,
        )
