"""Train: one detector on one dataset's training images, under one handedness."""

from dataclasses import dataclass
from functools import cached_property, partial

import pyarrow as pa
import pyarrow.parquet as pq
from filelock import FileLock

from knuckleflow.datasets.selection import Selection
from knuckleflow.detectors.saved import model_digest, save_model
from knuckleflow.infra.child import Progress, run_in_child
from knuckleflow.store.digests import digest
from knuckleflow.store.identity import Identity
from knuckleflow.store.outputs import Ref
from knuckleflow.study.settings import DetectorSettings
from knuckleflow.tasks.machine import Machine
from knuckleflow.tasks.stage import Plan, Shard, Stage


@dataclass(frozen=True)
class Train(Stage):
    """Gives a `Ref` to a model folder."""

    images: Selection
    settings: DetectorSettings
    precision: str  # as the study gives it: `auto` must not retrain a model because the hardware changed
    machine: Machine

    @property
    def effort(self) -> float:
        return self.settings.steps

    @cached_property
    def identity(self) -> Identity:
        inputs = {
            "images": digest([photo.key for photo in self.images.photos()]),
            "labels": self.images.labels_digest(),
            "code": self.machine.code_digest(self.settings.architecture),
        }
        return Identity("train", 1, self.settings.model_dump() | {"precision": self.precision}, inputs)

    def plan(self) -> Plan:
        if found := self.store.output(self.identity).find():
            return Plan(result=Ref(found.path, model_digest(found.path)))
        return Plan([Shard(self.identity.key, partial(run_in_child, self._train), len(self.images))])

    def check(self) -> None:
        if self.plan().shards:
            from knuckleflow.detectors.base import check_detector

            check_detector(self.settings, self.machine.plugins)

    def _train(self, progress: Progress) -> None:
        from knuckleflow.detectors.training import train
        from knuckleflow.hardware import device

        output, checkpoint = self.store.output(self.identity), self.store.checkpoint(self.identity)
        with FileLock(checkpoint.with_suffix(".lock")):  # Spares another run on this store the same training.
            if output.find():
                return
            model, losses = train(
                self.settings,
                self.images.photos(),
                self.images.truth(),
                precision=self.machine.precision,
                plugins=self.machine.plugins,
                checkpoint=checkpoint,
                progress=progress,
            )
            with output.writing(device().type) as folder:
                save_model(model, folder, self.images.hashes())
                pq.write_table(pa.table({"loss": losses}), folder / "losses.parquet")
            checkpoint.unlink(missing_ok=True)
