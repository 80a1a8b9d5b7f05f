"""What the disk can make durable, as fio measures it."""

import json
import shutil
import subprocess
from pathlib import Path
from typing import Any

from .figures import Figures
from .servers import scratch


def measure() -> Figures:
    if not shutil.which("fio"):
        return {}
    with scratch() as directory:
        # One pass over a file that is only allocated. It leaves every block written for the others.
        fresh = durable_writes(directory, "--bs=256k", "--fallocate=native")
        timed = ["--time_based", "--runtime=2"]
        return {
            "fresh_bytes_per_second": fresh["bw_bytes"],
            "bytes_per_second": durable_writes(directory, "--bs=256k", *timed)["bw_bytes"],
            "small_write_us": durable_writes(directory, "--bs=4k", *timed)["lat_ns"]["mean"] / 1000,
        }


def durable_writes(directory: Path, *options: str) -> dict[str, Any]:
    command = ["fio", "--name=log", "--size=512m", "--rw=write", "--direct=1", "--sync=dsync", *options]
    output = subprocess.check_output([*command, "--output-format=json"], cwd=directory)
    return dict(json.loads(output)["jobs"][0]["write"])
