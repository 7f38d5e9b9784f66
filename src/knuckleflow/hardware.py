"""Where networks run, in which precision, and how batches reach them."""

import logging
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Literal, TypeVar

import numpy as np
import torch

from knuckleflow.anatomy import Array

logger = logging.getLogger(__name__)
Precision = Literal["float32", "bfloat16", "float16"]
T = TypeVar("T")
R = TypeVar("R")
Network = TypeVar("Network", bound=torch.nn.Module)


def device() -> torch.device:
    """CUDA where there is one, else the CPU."""
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def gpu_device() -> str | None:
    """The name of the GPU in use, for work that is NumPy's where there is none."""
    return "cuda" if torch.cuda.is_available() else None


def gpu_id() -> str | None:
    """What tells the GPU in use from every other, if there is one."""
    return str(torch.cuda.get_device_properties(device()).uuid) if torch.cuda.is_available() else None


def fastest_precision() -> Precision:
    """Ask the hardware: bfloat16 is slower than float32 where it is emulated."""
    if torch.cuda.is_available():
        return "bfloat16" if torch.cuda.is_bf16_supported(including_emulation=False) else "float16"
    return "bfloat16" if torch.cpu._is_avx512_bf16_supported() else "float32"


def autocast(precision: Precision) -> torch.autocast:
    """The context in which a network runs in mixed precision."""
    return torch.autocast(device().type, getattr(torch, precision), enabled=precision != "float32")


def place(network: Network) -> Network:
    """Put a network on the device, in the layout in which its convolutions are fastest."""
    network.to(device(), memory_format=torch.channels_last)  # type: ignore[call-overload]
    return network


def decodes_on_device() -> bool:
    """Whether JPEGs are decoded and cut by torch. A CPU is quicker with Pillow's reduced scales and OpenCV."""
    return torch.cuda.is_available()


def batch_size(side: int) -> int:
    """How many squares a network is given at once: what a CPU's cache holds, or enough to keep a GPU busy."""
    pixels, most = (2**22, 256) if torch.cuda.is_available() else (2**19, 48)
    return max(8, min(pixels // side**2, most))


def upload(values: Array | torch.Tensor) -> torch.Tensor:
    """Send values to the device without waiting for it, which takes pinned memory."""
    if isinstance(values, torch.Tensor):
        return values
    tensor = torch.from_numpy(np.require(values, requirements=["C", "W"]))
    return tensor.pin_memory().to(device(), non_blocking=True) if torch.cuda.is_available() else tensor


def stack(images: Sequence[Array | torch.Tensor]) -> torch.Tensor:
    """One tensor on the device, of images that may each be there already."""
    on_host = [image for image in images if isinstance(image, np.ndarray)]
    return upload(np.stack(on_host)) if len(on_host) == len(images) else torch.stack([*map(upload, images)])


def to_batch(pixels: Array | torch.Tensor) -> torch.Tensor:
    """Turn uint8 (n, height, width, 3) into channels-last floats (n, 3, height, width) from 0 to 1, on the device."""
    return upload(pixels).permute(0, 3, 1, 2).float().div_(255)


class Batches:
    """Feeds a network its images, halving the batch whenever the GPU runs out of memory."""

    def __init__(self) -> None:
        self.size = sys.maxsize

    def run(
        self,
        network: Callable[[torch.Tensor], R],
        items: Sequence[T],
        cut: Callable[[Sequence[T]], torch.Tensor],
        precision: Precision,
    ) -> Iterator[R]:
        """Yield the network's output for each batch of items, which `cut` turns into uint8 (n, height, width, 3)."""
        while len(batch := items[: self.size]):
            try:
                images = to_batch(cut(batch))
                with torch.inference_mode(), autocast(precision):
                    output = network(images)
            except torch.OutOfMemoryError:
                if len(batch) == 1:
                    raise
                self.size = len(batch) // 2
                logger.warning("Out of GPU memory; going on in batches of %d", self.size)
            else:
                items = items[len(batch) :]
                yield output


def prefetch(prepare: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Map in order on threads that stay a little ahead. Unlike a DataLoader, this works in a daemonic worker."""
    threads = torch.get_num_threads()
    with ThreadPoolExecutor(threads) as pool:
        pending: deque[Future[R]] = deque()
        for item in items:
            pending.append(pool.submit(prepare, item))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
