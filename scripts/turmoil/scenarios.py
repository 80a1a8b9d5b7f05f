"""The faults. Each starts from a whole cluster, and ends with all nodes running and connected."""

import asyncio
import signal
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import NamedTuple

from comparison.servers import Failure

from . import damage, links
from .damage import Damage
from .links import Way
from .node import Node
from .stage import Stage

BACKLOG = 3 << 20
# How long clients go on using a master that is stopping. Real ones take up to 30 s.
ROUTE_REFRESH = 0.4
LONGEST_DRAIN = 40.0


async def kill_master(stage: Stage) -> None:
    await stage.failover(await stage.kill(stage.master))
    await stage.start(stage.master)


async def restart_master(stage: Stage) -> None:
    """It may be back before it is missed."""
    fault = await stage.kill(stage.master)
    await stage.start(stage.master)
    await stage.recovery(fault)


async def pause_master(stage: Stage) -> None:
    stage.master.signal(signal.SIGSTOP)
    await stage.failover(time.time())
    stage.master.signal(signal.SIGCONT)


async def kill_all(stage: Stage) -> None:
    fault = await stage.kill(*stage.cluster.nodes)
    await stage.start(*stage.cluster.nodes)
    await stage.recovery(fault)


def outward(stage: Stage) -> list[Way]:
    return [(stage.master, other) for other in stage.others]


def inward(stage: Stage) -> list[Way]:
    return [(other, stage.master) for other in stage.others]


def both_ways(stage: Stage) -> list[Way]:
    return outward(stage) + inward(stage)


async def cut_master(ways: Callable[[Stage], list[Way]], stage: Stage) -> None:
    fault = time.time()
    with links.cut(ways(stage)):
        await stage.failover(fault)


async def cut_follower(directions: int, stage: Stage) -> None:
    follower = stage.random.choice(stage.followers)
    ways = stage.random.sample([(stage.master, follower), (follower, stage.master)], directions)
    stage.remarks += [f"{source} does not reach {target}" for source, target in ways]
    fault = time.time()
    with links.cut(ways):
        await stage.recovery(fault)


async def isolate_then_kill(stage: Stage) -> None:
    """It dies with a tail that nobody else has, before or after it has been replaced."""

    async def kill_later() -> None:
        await asyncio.sleep(stage.random.uniform(0.1, 2))
        await stage.kill(stage.master)

    fault = time.time()
    with links.cut(both_ways(stage)):
        await asyncio.gather(stage.failover(fault), kill_later())
    await stage.start(stage.master)


def spoil(stage: Stage, node: Node, harm: Damage) -> None:
    stage.remarks.append(f"{node} {harm(node.data, stage.random)}")


async def damage_master(harm: Damage, stage: Stage) -> None:
    await stage.failover(await stage.kill(stage.master))
    spoil(stage, stage.master, harm)
    await stage.start(stage.master)


async def kill_all_and_damage(stage: Stage) -> None:
    """Nobody has seen the damaged replica fail, so it is still listed as in sync."""
    fault = await stage.kill(*stage.cluster.nodes)
    victim = stage.random.choice([stage.master, *stage.followers])
    spoil(stage, victim, stage.random.choice([damage.empty, damage.shorten, damage.flip]))
    await stage.start(*stage.cluster.nodes)
    await stage.recovery(fault)


async def kill_during_catch_up(stage: Stage) -> None:
    laggard = stage.random.choice(stage.followers)
    await stage.kill(laggard)
    await stage.next_send(stage.cluster.nodes)
    await stage.store_bulk(BACKLOG)
    # At this rate it needs a second, however fast the machine is.
    with links.throttled(laggard, BACKLOG):
        await stage.start(laggard)
        await asyncio.sleep(stage.random.uniform(0.2, 0.8))
        fault = await stage.kill(stage.master)
    if len(stage.followers) > 1:
        await stage.failover(fault)
        await stage.start(stage.master)
    else:
        # The laggard must not take over, and is given the time to do that wrong.
        await asyncio.sleep(1)
        await stage.start(stage.master)
        await stage.recovery(fault)


async def hand_over(stage: Stage) -> None:
    heir, asked = stage.random.choice(stage.followers), stage.random.choice(stage.cluster.nodes)
    await asyncio.gather(stage.failover(time.time()), stage.cluster.hand_over(heir, asked))
    if (master := (await stage.cluster.whole())[heir.broker]) is not heir:
        raise Failure(f"{master} is the master after a hand-over to {heir}")


async def rolling_restart(stage: Stage) -> None:
    for node in stage.random.sample(stage.cluster.nodes, len(stage.cluster.nodes)):
        stage.master = (await stage.cluster.whole())[node.broker]
        door = stage.load.doors[node]
        if node is stage.master:
            node.signal(signal.SIGTERM)
            await stage.failover(time.time())
            await asyncio.sleep(ROUTE_REFRESH)
            await door.shut()
        else:
            await door.shut()
            node.signal(signal.SIGTERM)
        await see_out(stage, node)
        await stage.start(node)
        await stage.cluster.whole()
        door.is_open.set()


async def see_out(stage: Stage, node: Node) -> None:
    # Stock clients keep idle connections, for which the node would wait.
    deadline = time.monotonic() + (LONGEST_DRAIN if stage.lets_drain else 0.5)
    while node.is_running and time.monotonic() < deadline:
        await asyncio.sleep(0.01)
    is_hurried = node.is_running and not stage.lets_drain
    if is_hurried:
        node.signal(signal.SIGTERM)
    if (status := await node.ended()) != 0 and not is_hurried:
        raise Failure(f"{node} ended with status {status} after SIGTERM")


class Scenario(NamedTuple):
    play: Callable[[Stage], Awaitable[None]]
    is_planned: bool = False


SCENARIOS = {
    "kill-master": Scenario(kill_master),
    "restart-master": Scenario(restart_master),
    "pause-master": Scenario(pause_master),
    "kill-all": Scenario(kill_all),
    "isolate-master": Scenario(partial(cut_master, both_ways)),
    "mute-master": Scenario(partial(cut_master, outward)),
    "deafen-master": Scenario(partial(cut_master, inward)),
    "cut-follower": Scenario(partial(cut_follower, 2)),
    "cut-follower-one-way": Scenario(partial(cut_follower, 1)),
    "isolate-then-kill": Scenario(isolate_then_kill),
    "empty-disk": Scenario(partial(damage_master, damage.empty)),
    "short-disk": Scenario(partial(damage_master, damage.shorten)),
    "flipped-disk": Scenario(partial(damage_master, damage.flip)),
    "kill-all-and-damage": Scenario(kill_all_and_damage),
    "kill-during-catch-up": Scenario(kill_during_catch_up),
    "hand-over": Scenario(hand_over, is_planned=True),
    "rolling-restart": Scenario(rolling_restart, is_planned=True),
}
