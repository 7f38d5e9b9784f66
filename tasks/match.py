"""Matching, in three stages: calibrate on genuine pairs and a sample, score tiles of impostors, and gather figures."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce
from itertools import groupby

import numpy as np
import pyarrow as pa

from knuckleflow.datasets.selection import Selection
from knuckleflow.infra.child import Progress
from knuckleflow.matching.figures import Figures
from knuckleflow.matching.roster import Tile
from knuckleflow.matching.survey import Survey, survey
from knuckleflow.matching.tally import Tally, tally
from knuckleflow.matching.templates import Stored, block_size
from knuckleflow.store.digests import digest
from knuckleflow.store.identity import Identity
from knuckleflow.tasks.describe import Described
from knuckleflow.tasks.stage import Plan, Stage, StoredTable, plan_table, plan_tables

_TILES = 4  # in a task


@dataclass(frozen=True)
class _Pairing(Stage):
    """Each takes, last, one matcher's `Described` or those of several to combine."""

    gallery: str | None


@dataclass(frozen=True)
class Calibrate(_Pairing):
    """Gives a `Survey` as a table."""

    kind = "calibrate"

    def plan(self, *features: Described) -> Plan:
        roster, matchers = features[0].images.roster(self.gallery), [each.templates() for each in features]
        who = [features[0].images.hashes(), roster.subjects.tolist(), roster.sides.tolist()]
        inputs = {
            "features": [each.digest for each in features],
            "hands": digest(who),
            "gallery": None if roster.gallery is None else digest(roster.gallery.tobytes()),
        }
        identity = Identity(self.kind, 1, {"distances": [each.distance for each in matchers]}, inputs)
        return plan_table(self.store, identity, lambda progress: survey(matchers, roster, progress).table())


@dataclass(frozen=True)
class Score(_Pairing):
    """Takes the survey. Gives a `Tally` as a table for each of its shards."""

    kind = "score"

    def plan(self, surveyed: StoredTable, *features: Described) -> Plan:
        images, matchers, shards = features[0].images, [each.templates() for each in features], []
        roster = images.roster(self.gallery)
        for _, row in groupby(roster.tiles(block_size(matchers)), key=lambda tile: tile[0][0]):
            tiles = list(row)
            for some in (tiles[start : start + _TILES] for start in range(0, len(tiles), _TILES)):
                read = np.concatenate([some[0][0], *(columns for _, columns in some)])
                shards.append(partial(self._count, surveyed, [each.only(read) for each in matchers], images, some))
        # The survey's folder is named by its key, which covers the features and whose they are.
        inputs = {
            "calibration": [surveyed.path.name, surveyed.digest],
            "breakdowns": digest({name: values.tolist() for name, values in roster.traits.items()}),
        }
        return plan_tables(self.store, Identity(self.kind, 1, {}, inputs), shards)

    def _count(
        self, surveyed: StoredTable, matchers: list[Stored], images: Selection, tiles: list[Tile], progress: Progress
    ) -> pa.Table:
        roster = images.roster(self.gallery)
        return tally(matchers, roster, Survey.read(surveyed.read()), tiles, progress).table()


@dataclass(frozen=True)
class Match(_Pairing):
    """Takes the survey and the tallies. Gives `Figures` as a table."""

    kind = "match"

    def plan(self, surveyed: StoredTable, tallies: Sequence[StoredTable], *features: Described) -> Plan:
        images = features[0].images

        def compute(_: Progress) -> pa.Table:
            impostor = reduce(Tally.add, (Tally.read(each.read()) for each in tallies))
            return Figures.of(images.roster(self.gallery), Survey.read(surveyed.read()), impostor).table()

        inputs = {"scores": digest([[each.path.name, each.digest] for each in tallies])}
        return plan_table(self.store, Identity(self.kind, 3, {}, inputs), compute)
