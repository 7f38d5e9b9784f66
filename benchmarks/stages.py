"""Each hot stage on one core, beside the least time that its arithmetic or its JPEG decoding alone would take."""

import argparse
import io
import time
from collections.abc import Callable, Sequence
from functools import partial

import cv2
import torch
from PIL import Image
from threadpoolctl import threadpool_limits
from torch.utils.flop_counter import FlopCounterMode

from knuckleflow import hardware
from knuckleflow.descriptors.batches import describe_hands
from knuckleflow.descriptors.crease import Crease
from knuckleflow.descriptors.network import DenseNet201
from knuckleflow.detectors.inference import predict, ready_model
from knuckleflow.detectors.training import train
from knuckleflow.images import Photo, glance
from knuckleflow.study.recipes import detector_settings

from material import PAPERS, Material
from measure import hardware as described

IMAGES = 32


def cpu_seconds(work: Callable[[], object]) -> float:
    """Of a second call, in all threads."""
    work()
    start = time.process_time()
    work()
    return time.process_time() - start


def operations(work: Callable[[], object]) -> int:
    """Those of convolutions and matrix products."""
    with FlopCounterMode(display=False) as counter:
        work()
    return int(counter.get_total_flops())


def decoding(photos: Sequence[Photo], scale: int) -> float:
    def decode(data: bytes) -> None:
        image = Image.open(io.BytesIO(data))
        image.draft("RGB", (image.width // scale, image.height // scale))
        image.load()

    files = [photo.data() for photo in photos]
    return cpu_seconds(lambda: list(map(decode, files)))


def peak_rate() -> float:
    """Operations a second in one large convolution, in the precision that networks run in."""
    dtype = getattr(torch, hardware.fastest_precision())
    given = [
        torch.randn(shape, dtype=dtype).to(memory_format=torch.channels_last)
        for shape in ((32, 256, 34, 34), (256, 256, 3, 3))
    ]
    convolve = partial(torch.conv2d, *given)
    return operations(convolve) / min(cpu_seconds(convolve) for _ in range(3))


def show(name: str, taken: float, least: float, count: int) -> None:
    own, limit = 1000 * taken / count, 1000 * least / count
    print(f"{name}: {own:.1f} ms an image; at least {limit:.1f} ms; {least / taken:.0%}", flush=True)


def main() -> None:
    material, _ = Material.parse(argparse.ArgumentParser(description=__doc__))
    models = {name: material.model(name) for name in (*PAPERS, "heatmap")}
    images = material.indexed(material.photographs())
    images = images[images.has("boxes")][:IMAGES]
    threadpool_limits(1)
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    photos, rate = images.photos(), peak_rate()
    print(f"{described()}; {rate / 1e9:.0f} GFLOPS on one core")

    def stage(name: str, work: Callable[[], object], scale: int) -> None:
        show(name, cpu_seconds(work), operations(work) / rate + decoding(photos, scale), len(photos))

    stage("index", lambda: [glance(photo.data()) for photo in photos], 8)
    for name, folder in models.items():
        stage(f"predict {name}", partial(lambda model: list(predict(model, photos)), ready_model(folder)), 4)
    for name, descriptor in (("densenet201", DenseNet201(size=96)), ("crease", Crease.of({}))):
        each = partial(
            describe_hands, descriptor.describer(hardware.fastest_precision()), descriptor, photos, images.truth()
        )
        stage(f"describe {name}", partial(lambda describe: list(describe()), each), 1)

    learnt = material.training_images()[:8]
    for name in PAPERS:
        settings, ends = detector_settings(name, "light", {"steps": 5}), list[float]()
        one_step = partial(train, settings.model_copy(update={"steps": 1}), learnt.photos(), learnt.truth())
        train(
            settings,
            learnt.photos(),
            learnt.truth(),
            progress=partial(lambda own, *_: own.append(time.process_time()), ends),
        )
        show(f"train {name}", (ends[-1] - ends[1]) / (len(ends) - 2), operations(one_step) / rate, settings.batch_size)


if __name__ == "__main__":
    main()
