"""Each image's hash and size, remembered by file status so that unchanged files aren't read again."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from knuckleflow.errors import InputError
from knuckleflow.images import glance
from knuckleflow.store.atomic import replacing
from knuckleflow.store.digests import digest, file_status

_BATCH = 16


class Fingerprint(NamedTuple):
    """What one read of a file tells. `problem` says why it is no usable image."""

    status: str = ""
    sha256: str = ""
    width: int = 0
    height: int = 0
    orientation: int = 1
    thumbnail: bytes = b""
    problem: str = ""


def _unchanged(path: str, known: Fingerprint) -> bool:
    try:
        return not known.problem and known.status == file_status(path)
    except OSError:
        return False


def _fingerprint(path: Path) -> Fingerprint:
    try:
        status, data = file_status(path), path.read_bytes()
    except OSError as error:
        return Fingerprint(problem=f"unreadable file: {error.strerror}")
    try:
        size, orientation, thumbnail = glance(data)
    except InputError as error:
        return Fingerprint(status, problem=str(error))
    return Fingerprint(status, digest(data), *size, orientation, thumbnail)


def fingerprint_images(folder: Path, images: list[str], memory: Path) -> tuple[dict[str, Fingerprint], int]:
    """Fingerprint images, with the help of the file `memory`. Also gives how many had to be read."""
    known, columns = {}, ["image", *Fingerprint._fields]
    with suppress(OSError, KeyError, pa.ArrowException):
        table = pq.ParquetFile(memory, page_checksum_verification=True).read().select(columns)
        image, *fields = table.to_pydict().values()
        known = dict(zip(image, map(Fingerprint._make, zip(*fields, strict=True)), strict=True))
    prints = {name: known[name] for name in images if name in known and _unchanged(f"{folder}/{name}", known[name])}
    unknown = [name for name in images if name not in prints]
    batches = (unknown[start : start + _BATCH] for start in range(0, len(unknown), _BATCH))
    with ThreadPoolExecutor() as pool:
        for found in pool.map(lambda names: {name: _fingerprint(folder / name) for name in names}, batches):
            prints |= found
    if prints != known:
        table = pa.table([list(prints), *zip(*prints.values(), strict=True)], columns)
        with replacing(memory) as temporary:
            pq.write_table(table, temporary, write_page_checksum=True, use_dictionary=False)
    return prints, len(unknown)
