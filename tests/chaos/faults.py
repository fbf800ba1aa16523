"""Every kind of fault. Each does its harm, yields, and then lets it last and puts it right."""

import asyncio
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import psutil

from rollmesh.coordinator.clock import STALL_SECONDS
from rollmesh.testing import Answer
from tests.chaos.stack import LEASE_SECONDS, SERVICES
from tests.support.cluster import eventually

WITH_WORKERS = ("harness", "taskset", "scoring")
DRAIN_SECONDS = 2
SPOILED_CALLS = 6


@dataclass(frozen=True)
class Fault:
    kind: str
    target: str
    """Faults with different targets may overlap."""
    strike: Callable[..., Iterator[None]]
    """Takes the storm, and a random number from 0 to 1."""


def kill(name, storm, luck):
    storm.stack.kill(name)
    yield
    storm.stack.start(name)


def restart(name, storm, luck):
    yield
    storm.stack.drain(name, 0.2 + luck * DRAIN_SECONDS)
    storm.stack.start(name)


def end_workers(name, storm, luck):
    _send(storm.stack.workers(name), signal.SIGKILL if luck < 0.7 else signal.SIGTERM)
    yield


def freeze(name, storm, luck, *, workers, long):
    """A short one does not count as a stall. A long one outlasts a lease, and maybe a limit."""
    stack, seconds = storm.stack, luck * STALL_SECONDS
    if long:
        seconds = LEASE_SECONDS + luck**2 * (storm.size.longest_freeze - LEASE_SECONDS)
    victims = stack.workers(name) if workers else [stack.processes[name]]
    _send(victims, signal.SIGSTOP)
    yield
    time.sleep(seconds)
    _send(victims, signal.SIGCONT)


def drop(name, storm, luck):
    proxy = storm.model_proxy if name == "model" else storm.stack.proxies[name]
    proxy.drop()
    yield
    time.sleep(luck / 2)
    proxy.drop()


def fill_disk(storm, luck):
    said, before = storm.stack.said, len(storm.stack.said)
    with storm.disk.full(storm.stack.processes["coordinator"].pid):
        yield
        eventually(lambda: any("Cannot use the store" in line for line in said[before:]))
        time.sleep(2 * luck)


def stall_reader(storm, luck):
    """Until the run has ended more episodes without it."""
    storm.is_reading.clear()
    yield
    try:
        eventually(storm.is_calm, 300)
    finally:
        storm.is_reading.set()


def spoil(spoiler, storm, luck):
    storm.model.spoilers.extend([spoiler] * SPOILED_CALLS)
    yield
    eventually(lambda: len(storm.model.spoilers) < SPOILED_CALLS, 300)


def cut_replies(storm, luck):
    storm.model_proxy.replies_to_cut = SPOILED_CALLS
    yield
    eventually(lambda: storm.model_proxy.replies_to_cut < SPOILED_CALLS, 300)


async def _too_many(answer):
    return Answer("Slow down.", status=429, headers={"Retry-After": "1"})


async def _broken(answer):
    return Answer("Out of memory.", status=500)


async def _aborted(answer):
    return replace(answer, text=answer.text.split()[0] + " ", tool_calls=(), finish_reason="abort")


async def _silent(answer):
    await asyncio.Future()


def _send(processes, number):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


FAULTS = [
    *(Fault(f"kill {name}", name, partial(kill, name)) for name in SERVICES),
    *(Fault(f"restart {name}", name, partial(restart, name)) for name in SERVICES),
    *(Fault(f"kill {name} workers", name, partial(end_workers, name)) for name in WITH_WORKERS),
    *(
        Fault(
            f"freeze {name}{' workers' * workers}, {'long' if long else 'short'}",
            name,
            partial(freeze, name, workers=workers, long=long),
        )
        for workers, names in [(False, SERVICES), (True, WITH_WORKERS)]
        for name in names
        for long in (False, True)
    ),
    *(Fault(f"drop {name}", f"to {name}", partial(drop, name)) for name in (*SERVICES, "model")),
    Fault("fill the disk", "coordinator", fill_disk),
    Fault("stall the reader", "reader", stall_reader),
    Fault("model: 429", "model", partial(spoil, _too_many)),
    Fault("model: 500", "model", partial(spoil, _broken)),
    Fault("model: abort", "model", partial(spoil, _aborted)),
    Fault("model: silence", "model", partial(spoil, _silent)),
    Fault("model: cut-off reply", "model", cut_replies),
]


def volleys(random, count, at_once):
    """`count` faults, with every kind before any again, in sets that strike together."""
    waiting = []
    while len(waiting) < count:
        waiting += random.sample(FAULTS, len(FAULTS))
    del waiting[count:]
    while waiting:
        volley, size = {}, random.choice(at_once)
        for fault in waiting[:]:
            if len(volley) < size and fault.target not in volley:
                volley[fault.target] = fault
                waiting.remove(fault)
        yield list(volley.values())
