"""Faults of a stopped node's disk. Each says what it did."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path
from random import Random

from . import segments

Damage = Callable[[Path, Random], str]
# Only the newest segments of a shard are cut off.
MOST_SEGMENTS_LOST = 2


def written(data: Path) -> dict[Path, int]:
    return {path: length for path in segments.paths(data) if (length := len(segments.read(path)))}


def empty(data: Path, _: Random) -> str:
    shutil.rmtree(data)
    return "emptied"


def shorten(data: Path, random: Random) -> str:
    """One shard loses the end of its log, as on a disk that lied about its flushes."""
    lengths = written(data)
    shard = random.choice(list(lengths)).parent
    last = random.choice([path for path in lengths if path.parent == shard][-MOST_SEGMENTS_LOST:])
    length = random.randrange(segments.HEADER, lengths[last])
    os.truncate(last, length)
    for path in segments.paths(data):
        if path.parent == shard and path > last:
            path.unlink()
    return f"cut at byte {length} of {lengths[last]} in {last.relative_to(data)}"


def flip(data: Path, random: Random) -> str:
    path, length = random.choice(list(written(data).items()))
    at = random.randrange(length)
    with path.open("r+b", buffering=0) as file:
        [byte] = os.pread(file.fileno(), 1, at)
        os.pwrite(file.fileno(), bytes([byte ^ 1 << random.randrange(8)]), at)
        os.fsync(file.fileno())
    return f"flipped in byte {at} of {length} in {path.relative_to(data)}"
