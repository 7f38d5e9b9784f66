"""Fine-tune: a matcher's network, on the knuckles that were found in one dataset's training images."""

from dataclasses import dataclass
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq

from knuckleflow.anatomy import Array
from knuckleflow.datasets.selection import Selection
from knuckleflow.descriptors.network import WEIGHTS, FineTuned
from knuckleflow.infra.child import Progress
from knuckleflow.store.digests import digest, file_digest
from knuckleflow.store.identity import Identity
from knuckleflow.store.outputs import Ref
from knuckleflow.study.settings import Decoding
from knuckleflow.tasks.describe import found_hands
from knuckleflow.tasks.machine import Machine
from knuckleflow.tasks.stage import Boxes, Plan, Shard, Stage


@dataclass(frozen=True)
class FineTune(Stage):
    """Takes `Boxes`, and perhaps those that give unknown sides. Gives a `Ref` to a folder with the weights."""

    images: Selection
    settings: FineTuned
    decoding: Decoding
    precision: str  # as the study gives it
    machine: Machine
    checkpoint_seconds: float

    kind = "finetune"
    uses_gpu = isolated = True

    @property
    def effort(self) -> float:
        return 4 * self.settings.steps

    def check(self) -> None:
        from knuckleflow.pretrained import weights_file

        weights_file(self.settings.backbone)

    def plan(self, boxes: Boxes, finder: Boxes | None = None) -> Plan:
        images, hands = found_hands(self.images, boxes, finder, self.decoding)
        inputs = {
            "images": digest([[photo.key for photo in images.photos()], images.identities().tolist()]),
            "boxes": digest(hands.tobytes()),
        }
        parameters = self.settings.model_dump(exclude={"train_on"}) | {"precision": self.precision}
        output = self.store.output(identity := Identity(self.kind, 1, parameters, inputs))
        plan = partial(Plan, identity, output.folder)
        if output.find():
            return plan([output.folder], result=Ref(output.folder, file_digest(output.folder / WEIGHTS)))
        shard = Shard(identity.key, partial(self._train, identity, images, hands), len(images))
        return plan([output.folder, self.store.checkpoint(identity)], [shard])

    def _train(self, identity: Identity, images: Selection, hands: Array, progress: Progress) -> int:
        output, checkpoint = self.store.output(identity), self.store.checkpoint(identity)
        if output.find():
            return 0
        from knuckleflow.checkpoints import save_weights
        from knuckleflow.descriptors.transfer import fine_tune
        from knuckleflow.hardware import device

        model, losses = fine_tune(
            self.settings,
            images.photos(),
            hands,
            images.identities(),
            precision=self.machine.precision,
            checkpoint=checkpoint,
            checkpoint_seconds=self.checkpoint_seconds,
            progress=progress,
        )
        with output.writing(device().type) as folder:
            save_weights(model, folder / WEIGHTS)
            pq.write_table(pa.table({"loss": losses}), folder / "losses.parquet")
        checkpoint.unlink(missing_ok=True)
        return len(images)
