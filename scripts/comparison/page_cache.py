"""Takes a running server's files out of the page cache, and no one else's."""

import ctypes
import os
from contextlib import suppress

from .servers import Failure, Server

# The same on every architecture. The C library has a function for it only from glibc 2.36.
PROCESS_MADVISE = 440
MADV_PAGEOUT = 21


def evict(server: Server) -> None:
    assert server.data
    # Neither step takes a page that is dirty, and the second takes none that is mapped.
    os.sync()
    unmap_pages(server)
    for path in server.data.rglob("*"):
        with suppress(FileNotFoundError, IsADirectoryError), path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def unmap_pages(server: Server) -> None:
    """A restart would do it too, but would cost Apache its compiled code."""
    syscall = ctypes.CDLL(None, use_errno=True).syscall
    mappings = [
        line for line in (server.proc / "maps").read_text().splitlines() if f" {server.data}/" in line
    ]
    with os.fdopen(os.pidfd_open(server.process.pid), "rb", buffering=0) as process:
        for mapping in mappings:
            start, end = (int(address, 16) for address in mapping.split()[0].split("-"))
            span = (ctypes.c_size_t * 2)(start, end - start)
            if syscall(PROCESS_MADVISE, process.fileno(), span, ctypes.c_size_t(1), MADV_PAGEOUT, 0) < 0:
                cause = os.strerror(ctypes.get_errno())
                raise Failure(f"cannot page out Apache's files, which needs CAP_SYS_NICE: {cause}")
