"""How long an operator waits for an answer from a broker with many topics."""

import subprocess
import time
from collections.abc import Callable
from functools import partial
from statistics import median
from urllib.request import ProxyHandler, Request, build_opener

from . import remoting
from .figures import Figures
from .generator import bench
from .scenario import MILLIS, Row, Scenario
from .servers import Rig, Server

TOPICS, GROUPS, ASKED = 10_000, 1000, 7
ALL_TOPICS = 21
COMMANDS = ["status", "topic list", "group list"]
PAGES = ["metrics", "api/overview", "api/topics?sort=count", "api/groups?sort=count"]


def millis(ask: Callable[[], object]) -> float:
    def once() -> float:
        start = time.perf_counter()
        ask()
        return (time.perf_counter() - start) * 1000

    return median(once() for _ in range(ASKED))


def on_pintle(rig: Rig) -> Figures:
    with rig.pintle() as server:
        topics = rig.scaled(TOPICS)
        bench(rig, server, {"topics": topics, "queues": 4, "count": 40 * topics, "topic": "many"})
        for group in range(rig.scaled(GROUPS)):
            remoting.subscribe(server, f"group-{group}", f"many-{group}")
        asks: dict[str, Callable[[], object]] = {
            name: partial(command, rig, server, name) for name in COMMANDS
        }
        asks |= {name: partial(page, server, name) for name in PAGES}
        asks["all settings"] = partial(remoting.call, server, ALL_TOPICS, {})
        return {name: millis(ask) for name, ask in asks.items()}


def command(rig: Rig, server: Server, words: str) -> object:
    return subprocess.check_output(
        [rig.binary, *words.split(), "-n", f"{server.host}:{server.name_server_port}"]
    )


def page(server: Server, path: str) -> object:
    request = Request(f"http://{server.host}:{server.http_port}/{path}", headers={"x-pintle-console": "1"})
    with build_opener(ProxyHandler({})).open(request) as response:
        return response.read()


ROWS = [Row(name, f"`pintle {name}`, with 10,000 topics and 1,000 groups", MILLIS) for name in COMMANDS]
ROWS += [Row(name, f"… `/{name}`", MILLIS) for name in PAGES]
SCENARIO = Scenario(
    "operating", on_pintle, [*ROWS, Row("all settings", "… all topics' settings, for mqadmin", MILLIS)]
)
