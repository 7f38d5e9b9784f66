import numpy as np
import pytest
import torch

from knuckleflow.detectors.base import Detections, Detector
from knuckleflow.detectors.inference import predict
from knuckleflow.images import Photo
from knuckleflow.store.digests import file_digest
from knuckleflow.study.recipes import detector_settings


class Cramped(Detector):
    """Raises what CUDA raises, for more images than it has room for."""

    def __init__(self, room):
        super().__init__(detector_settings("yolov3", "smoke"))
        self.room, self.batches = room, []

    def loss(self, images, truth):
        raise NotImplementedError

    def detect(self, images):
        self.batches.append(len(images))
        if len(images) > self.room:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return [Detections(torch.tensor([[30.0, 30, 60, 60]]), torch.tensor([0]), each.mean()[None]) for each in images]


def test_running_out_of_gpu_memory_halves_the_batch(drawn):
    photos = [Photo(path, file_digest(path)) for path in sorted(drawn.glob("snapshots/images/*"))]
    roomy, cramped = Cramped(12), Cramped(3)
    expected, found = ([scores for *_, scores in predict(model, photos, "float32")] for model in (roomy, cramped))
    np.testing.assert_array_equal(found, expected)
    assert cramped.batches == [12, 6, 3, 3, 3, 3]
    with pytest.raises(torch.OutOfMemoryError):
        list(predict(Cramped(0), photos, "float32"))
