"""The comparison of replicas must notice each kind of damage, and nothing else."""

import shutil
import tempfile
import unittest
from pathlib import Path
from random import Random

from comparison.servers import ROOT

from . import damage
from .replicas import Replicas
from .segments import HEADER


def write(data: Path, number: int, records: bytes, zeros: int = 0) -> None:
    (data / "shard-000").mkdir(parents=True, exist_ok=True)
    (data / f"shard-000/{number:010}.log").write_bytes(
        b"header".ljust(HEADER, b"\0") + records + bytes(zeros)
    )


class ReplicasTest(unittest.TestCase):
    def setUp(self) -> None:
        (ROOT / "target").mkdir(exist_ok=True)
        directory = Path(self.enterContext(tempfile.TemporaryDirectory(dir=ROOT / "target")))
        self.master, self.follower = directory / "master", directory / "follower"
        write(self.master, 0, b"closed")
        write(self.master, 1, b"open", zeros=200_000)
        write(self.master, 2, b"", zeros=200_000)
        self.copy()

    def copy(self) -> None:
        shutil.rmtree(self.follower, ignore_errors=True)
        write(self.follower, 0, b"closed")
        write(self.follower, 1, b"open")

    def differs(self, is_idle: bool) -> bool:
        return Replicas().difference(self.master, [self.follower], is_idle) is not None

    def test_zeros_and_spares_do_not_count(self) -> None:
        self.assertFalse(self.differs(is_idle=True))

    def test_a_follower_may_be_ahead_only_under_load(self) -> None:
        write(self.follower, 1, b"open, and more")
        write(self.follower, 2, b"new")
        self.assertFalse(self.differs(is_idle=False))
        self.assertTrue(self.differs(is_idle=True))

    def test_damage_is_noticed(self) -> None:
        for harm in (damage.empty, damage.shorten, damage.flip):
            for seed in range(5):
                self.copy()
                with self.subTest(harm(self.follower, Random(seed))):
                    self.assertTrue(self.differs(is_idle=False))
                    self.assertTrue(self.differs(is_idle=True))
