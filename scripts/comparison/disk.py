"""What the disk can make durable, as fio measures it."""

import json
import shutil
import subprocess
from pathlib import Path
from typing import Any

from .load import Figures
from .servers import scratch


def measure() -> Figures:
    if not shutil.which("fio"):
        return {}
    with scratch() as directory:
        # Blocks are slower the first time that they are written, so each is written before the timing.
        durable_writes(directory, "--bs=4m")
        timed = ["--time_based", "--runtime=2"]
        return {
            "bytes_per_second": durable_writes(directory, "--bs=256k", *timed)["bw_bytes"],
            "small_write_us": durable_writes(directory, "--bs=4k", *timed)["lat_ns"]["mean"] / 1000,
        }


def durable_writes(directory: Path, *options: str) -> dict[str, Any]:
    command = ["fio", "--name=log", "--size=512m", "--rw=write", "--direct=1", "--sync=dsync", *options]
    output = subprocess.check_output([*command, "--output-format=json"], cwd=directory)
    return dict(json.loads(output)["jobs"][0]["write"])
