"""Where networks run, in which precision, and how batches reach them."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Literal, TypeVar

import torch

from knuckleflow.anatomy import Array

Precision = Literal["float32", "bfloat16", "float16"]
T = TypeVar("T")
R = TypeVar("R")


def device() -> torch.device:
    """CUDA where there is one, else the CPU."""
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def fastest_precision() -> Precision:
    """Ask the hardware: bfloat16 is slower than float32 where it is emulated."""
    if torch.cuda.is_available():
        return "bfloat16" if torch.cuda.is_bf16_supported(including_emulation=False) else "float16"
    return "bfloat16" if torch.cpu._is_avx512_bf16_supported() else "float32"


def autocast(precision: Precision) -> torch.autocast:
    """The context in which a network runs in mixed precision."""
    return torch.autocast(device().type, getattr(torch, precision), enabled=precision != "float32")


def to_batch(pixels: Array) -> torch.Tensor:
    """Turn uint8 (n, height, width, 3) into channels-last floats (n, 3, height, width) from 0 to 1, on the device."""
    return torch.from_numpy(pixels).to(device()).permute(0, 3, 1, 2).float().div_(255)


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
