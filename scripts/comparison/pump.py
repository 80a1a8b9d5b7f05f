"""A program that copies packets from one descriptor to another, each after a fixed time."""

import ctypes
import os
import select
import sys
import time
from collections import deque

LARGEST_PACKET = 1 << 16
SET_TIMER_SLACK = 29


def pump(source: int, sink: int, seconds: float) -> None:
    # By default the kernel may add 50 µs to each wait.
    ctypes.CDLL(None).prctl(SET_TIMER_SLACK, ctypes.c_ulong(1))
    held: deque[tuple[float, bytes]] = deque()
    while True:
        wait = max(0, held[0][0] - time.monotonic()) if held else None
        if select.select([source], [], [], wait)[0]:
            held.append((time.monotonic() + seconds, os.read(source, LARGEST_PACKET)))
        while held and held[0][0] <= time.monotonic():
            os.write(sink, held.popleft()[1])


if __name__ == "__main__":
    print("ready", flush=True)
    pump(int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3]))
