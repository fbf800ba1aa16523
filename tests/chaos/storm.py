"""One seeded storm: waves of episodes, with a volley of faults in the middle of each."""

import itertools
import random
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass

from tests.chaos import workload
from tests.chaos.disks import disk_at
from tests.chaos.faults import volleys
from tests.chaos.model import Model
from tests.chaos.proxy import Proxy, loop_in_thread
from tests.chaos.record import Record, RunRecord
from tests.chaos.stack import SERVICES, Stack, left_in
from tests.chaos.trainer import Follower
from tests.chaos.workload import DOCKER, GROUP_SIZE, LOOPS, TASKS, Lane
from tests.support.cluster import eventually
from tests.support.sandboxes import containers

FED_SHARE = 0.05
MODEL_SECONDS = 4
PATIENCE_SECONDS = 300


@dataclass(frozen=True)
class Size:
    episodes: int
    faults: int
    at_once: tuple[int, ...]
    """The sizes that a volley may have."""
    lanes: tuple[Lane, ...]
    limit_seconds: float
    """For an agent, a hook and a reward."""
    longest_freeze: float
    has_tmpfs: bool


def weather(size, seed, tokenizer, folder):
    with ExitStack() as held:
        loop = held.enter_context(loop_in_thread())
        tmpfs_mb = size.has_tmpfs * (64 + size.episodes // 50)
        disk = held.enter_context(disk_at(folder / "store", tmpfs_mb))
        model = held.enter_context(Model(tokenizer, seed))
        model_proxy = held.enter_context(closing(Proxy(loop, model.port)))
        stack = held.enter_context(Stack(loop, disk.folder))
        storm = Storm(size, seed, stack, disk, model, model_proxy)
        held.enter_context(closing(storm))
        storm.create_runs(tokenizer)
        try:
            record = storm.rage()
        except BaseException as error:
            error.add_note("\n".join(["The services' last lines:", *stack.said[-40:]]))
            raise
    print(f"\n{record.summary()}")
    return record


class Storm:
    def __init__(self, size, seed, stack, disk, model, model_proxy):
        self.size, self.stack, self.disk = size, stack, disk
        self.model, self.model_proxy = model, model_proxy
        self.is_reading = threading.Event()
        self.is_reading.set()
        self._seed, self._random = seed, random.Random(seed)
        self._volleys = list(volleys(self._random, size.faults, size.at_once))
        groups = size.episodes // GROUP_SIZE
        self._fed_per_wave = max(int(groups * FED_SHARE / len(self._volleys)), 1)
        self._fed = self._fed_per_wave * len(self._volleys)
        self._submitted = groups - self._fed
        self._followers = {}
        self._cases = defaultdict(dict)
        self._numbers = itertools.count(1)
        self._in_flight = []

    def close(self):
        self.is_reading.set()
        for follower in self._followers.values():
            follower.close()

    def create_runs(self, tokenizer):
        endpoint = f"http://127.0.0.1:{self.model_proxy.address[1]}/v1"
        model = {"name": "fake", "engine": "vllm", "endpoints": [endpoint], "tokenizer": tokenizer}
        limits = dict.fromkeys(
            ["seconds", "hook_seconds", "scoring_seconds"], self.size.limit_seconds
        )
        limits["model_seconds"] = MODEL_SECONDS
        feed = {"tasks": self._fed, "group_size": GROUP_SIZE}
        fed = Lane("fed", {}, {"feed": feed | {"max_unacked_groups": self._fed_per_wave}})
        for lane in (*self.size.lanes, fed):
            run = self.stack.client.create_run(
                f"chaos-{self.stack.folder.name[-8:]}-{lane.name}",
                **{"taskset": TASKS, "model": model, "limits": limits, **lane.settings},
                retries={"episode": 10},
            )
            self._followers[lane.name] = Follower(run, self.is_reading)
        self._cases["fed"] = {f"fed-{n}": workload.chat(n) for n in range(1, self._fed + 1)}

    def rage(self):
        began, waves = time.monotonic(), len(self._volleys)
        for number, volley in enumerate(self._volleys):
            groups = (self._submitted + number) // waves
            self._strike(volley, self._draw_wave(groups))
            eventually(self.is_calm, PATIENCE_SECONDS)
        eventually(self._has_ended, PATIENCE_SECONDS)
        return self._record(time.monotonic() - began)

    def is_calm(self):
        """A few stragglers may meet the next volley too."""
        time.sleep(0.1)
        return self._unfinished() <= self.size.episodes / len(self._volleys) / 8

    def _has_ended(self):
        self._acknowledge()
        return self._followers["fed"].run.state().feed.ended and not self._unfinished()

    def _unfinished(self):
        counts = [run.counts for run in self.stack.client.runs()]
        return sum(each.episodes - each.scored - each.failed - each.cancelled for each in counts)

    def _acknowledge(self):
        fed = self._followers["fed"]
        fed.run.ack(fed.position)

    def _draw_wave(self, groups):
        """For each lane, its tasks by their keys. A hostage is among the first half."""
        kinds = [(lane, kind) for lane in self.size.lanes for kind in lane.weights]
        drawn = self._random.choices(kinds, [lane.weights[k] for lane, k in kinds], k=groups - 1)
        drawn.insert(self._random.randrange(groups // 2 + 1), (LOOPS, workload.hostage))
        wave = defaultdict(dict)
        for lane, kind in drawn:
            key = f"{kind.__name__}-{next(self._numbers)}"
            self._cases[lane.name][key] = case = kind(self._random.randrange(1, 1000))
            wave[lane.name][key] = case.task
        return wave

    def _submit(self, wave):
        for lane, tasks in wave.items():
            self._followers[lane].run.submit(tasks.values(), GROUP_SIZE, list(tasks))

    def _strike(self, volley, wave):
        self.model.holds_hostages = True
        self._submit(wave)
        self._acknowledge()
        eventually(lambda: self.model.hostages, PATIENCE_SECONDS)
        time.sleep(self._random.uniform(0, 0.2))
        self._in_flight.append(self._unfinished())
        strikes = [fault.strike(self, self._random.random()) for fault in volley]
        for strike in strikes:
            next(strike)
        self.model.holds_hostages = False
        with ThreadPoolExecutor(len(strikes) + 1) as pool:
            again = pool.submit(self._submit, wave)  # as a trainer does that is not sure
            for outcome in [again, *(pool.submit(list, strike) for strike in strikes)]:
                outcome.result()

    def _record(self, seconds):
        runs = {}
        for lane, follower in self._followers.items():
            follower.finish()
            stored = list(follower.run.events(until_idle=True))
            runs[lane] = RunRecord(
                follower.run.id, self._cases[lane], follower.events, stored, follower.groups
            )
        return Record(
            seed=self._seed,
            episodes=self.size.episodes // GROUP_SIZE * GROUP_SIZE,
            seconds=seconds,
            runs=runs,
            log=self.model.log,
            faults=Counter(fault.kind for volley in self._volleys for fault in volley),
            in_flight=self._in_flight,
            disk=self.disk.name,
            left=self._stop_and_look(),
            said=self.stack.said,
        )

    def _stop_and_look(self):
        """Containers come first, since the runtime sweeps those that a killed one made."""
        left = []
        if DOCKER in self.size.lanes:
            owner = self._followers[DOCKER.name].run.id
            left += _lasting(lambda: [each["Names"][0] for each in containers(owner)], 90)
        for name in SERVICES:
            if not self.stack.drain(name, 60):
                left.append(f"work in the {name} service")
        return left + _lasting(lambda: left_in(self.stack.scratch), 60)


def _lasting(look, seconds):
    deadline = time.monotonic() + seconds
    while (found := look()) and time.monotonic() < deadline:
        time.sleep(0.2)
    return found
