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


class Fingerprint(NamedTuple):
    """What one read of a file tells. `problem` says why it is no usable image."""

    status: str = ""
    sha256: str = ""
    width: int = 0
    height: int = 0
    orientation: int = 1
    thumbnail: bytes = b""
    problem: str = ""


def _fingerprint(path: Path, known: Fingerprint | None) -> Fingerprint:
    try:
        status = file_status(path)
        if known and known.status == status and not known.problem:
            return known
        data = path.read_bytes()
    except OSError as error:
        return Fingerprint(problem=f"unreadable file: {error.strerror}")
    try:
        size, orientation, thumbnail = glance(data)
    except InputError as error:
        return Fingerprint(status, problem=str(error))
    return Fingerprint(status, digest(data), *size, orientation, thumbnail)


def fingerprint_images(folder: Path, images: list[str], memory: Path) -> tuple[dict[str, Fingerprint], int]:
    """Fingerprint images, with the help of the file `memory`. Also gives how many had to be read."""
    known = {}
    with suppress(OSError, pa.ArrowException):
        image, *fields = (
            pq.read_table(memory, columns=["image", *Fingerprint._fields], page_checksum_verification=True)
            .to_pydict()
            .values()
        )
        known = dict(zip(image, map(Fingerprint, *fields), strict=True))
    with ThreadPoolExecutor() as pool:
        prints = dict(
            zip(images, pool.map(lambda name: _fingerprint(folder / name, known.get(name)), images), strict=True)
        )
    if prints != known:
        table = pa.Table.from_pylist([{"image": name, **found._asdict()} for name, found in prints.items()])
        with replacing(memory) as temporary:
            pq.write_table(table, temporary, write_page_checksum=True)
    return prints, sum(found is not known.get(name) for name, found in prints.items())
