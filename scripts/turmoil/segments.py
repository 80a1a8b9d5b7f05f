"""Reads the log files of a node, which may be running."""

import mmap
import os
from pathlib import Path

HEADER = 4096
BLOCK_OF_ZEROS = bytes(1 << 16)


def paths(data: Path) -> list[Path]:
    return sorted(data.glob("shard-*/*.log"))


def read(path: Path) -> bytes:
    """Without trailing zeros, and so empty for a spare. It bypasses the page cache, as the writer does."""
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECT)
    try:
        with mmap.mmap(-1, (os.fstat(descriptor).st_size // HEADER + 1) * HEADER) as aligned:
            end = os.readv(descriptor, [aligned])
            # Stripping goes byte by byte, and an open segment can have a hundred megabytes of zeros.
            while aligned[max(0, end - len(BLOCK_OF_ZEROS)) : end] == BLOCK_OF_ZEROS:
                end -= len(BLOCK_OF_ZEROS)
            content = aligned[:end].rstrip(b"\0")
    finally:
        os.close(descriptor)
    return content if len(content) > HEADER else b""
