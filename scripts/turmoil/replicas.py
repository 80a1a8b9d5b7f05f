"""Compares the logs of a broker's replicas, byte for byte."""

import time
import zlib
from pathlib import Path
from typing import NamedTuple

from . import segments

# A file's time is set before its write completes, and coarsely.
SETTLED_AFTER = 2.0


class Digest(NamedTuple):
    length: int
    checksum: int


def digest(content: bytes) -> Digest:
    return Digest(len(content), zlib.crc32(content))


class Replicas:
    """Remembers the files that have not changed, so that a long run does not read them again and again."""

    def __init__(self) -> None:
        self._known: dict[tuple[Path, int, int], Digest] = {}

    def difference(self, master: Path, followers: list[Path], is_idle: bool) -> str | None:
        """Unless the master `is_idle`, a follower may be ahead of what was read from it a moment before."""
        try:
            wanted = self._digests(master)
            newest = {name.parent: name for name in wanted}
            for follower in followers:
                found = self._digests(follower)
                for name in sorted(wanted.keys() | found.keys()):
                    ours, theirs = wanted.get(name), found.get(name)
                    if not is_idle and name >= newest.get(name.parent, name):
                        theirs = digest(segments.read(follower / name)[: ours.length]) if ours else None
                    if ours != theirs:
                        return f"{master / name} has {ours}, but {follower / name} has {theirs}"
        except FileNotFoundError as error:
            return f"{error.filename} is missing"
        return None

    def _digests(self, data: Path) -> dict[Path, Digest]:
        digests = {path.relative_to(data): self._digest(path) for path in segments.paths(data)}
        return {name: each for name, each in digests.items() if each.length}

    def _digest(self, path: Path) -> Digest:
        status = path.stat()
        version = path, status.st_ino, status.st_ctime_ns
        if version in self._known:
            return self._known[version]
        is_settled = time.time() > status.st_ctime + SETTLED_AFTER
        found = digest(segments.read(path))
        if is_settled:
            self._known[version] = found
        return found
