"""Runs the scenarios whose names contain the argument. They mostly wait, so they all run at once."""

import os
import sys
import unittest
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


def cases(suite: unittest.TestSuite) -> Iterator[unittest.TestCase]:
    for test in suite:
        yield from cases(test) if isinstance(test, unittest.TestSuite) else [test]


def passes(case: unittest.TestCase) -> bool:
    result = case.run(unittest.TestResult())
    problems = "".join(trace for _, trace in result.errors + result.failures)
    if not result.skipped:
        sys.stdout.write(f"{'not ok' if problems else 'ok'} {case.id()}\n{problems}")
        sys.stdout.flush()
    return not problems


loader = unittest.TestLoader()
loader.testNamePatterns = [f"*{''.join(sys.argv[1:])}*"]
with ThreadPoolExecutor(32) as pool:
    passed = list(pool.map(passes, cases(loader.discover(str(Path(__file__).parent)))))
# A normal exit would wait for the threads of the clients that are still closing.
os._exit(0 if all(passed) else 1)
