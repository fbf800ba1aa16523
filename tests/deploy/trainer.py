"""A model server and a trainer that keep a deployment busy from outside."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from aiohttp import web

from rollmesh.testing import Answer, FakeModel
from tests.deploy.stack import until
from tests.support.runs import task

GROUPS_IN_FLIGHT = 6


class Courier(FakeModel):
    """Solves `errands`. An episode that is told to wait does so after its delivery."""

    def __init__(self, host):
        super().__init__(self._solve)
        self._host = host
        self.waiting = 0
        self._going = asyncio.Event()

    @property
    def url(self):
        return f"http://{self._host}:{self.port}/v1"

    @contextmanager
    def holding(self):
        self._going = asyncio.Event()
        try:
            yield
        finally:
            self._loop.call_soon_threadsafe(self._going.set)

    async def _start(self):
        await super()._start()
        await web.TCPSite(self._runner, self._host, self.port).start()

    async def _solve(self, call):
        await asyncio.sleep(1)
        if call.turn == 0 and call.tools:
            return Answer(tool_calls=[("deliver", "{}")])
        if call.prompt == "Wait.":
            self.waiting += 1
            try:
                await self._going.wait()
            finally:
                self.waiting -= 1
        return "Done."


class Trainer:
    """It reads one stream throughout, from whichever coordinator the Service gives it."""

    def __init__(self, run, model):
        self.run, self.model = run, model
        self.events, self.episodes = [], 0
        self._ended_groups = set()
        self._submitting = threading.Lock()
        self._threads = ThreadPoolExecutor()
        self._reading = self._threads.submit(self._read)

    def of(self, kind):
        return [event for event in self.events if event.HasField(kind)]

    def submit(self, tasks, size=1, through=None):
        run = through.run(self.run.id) if through else self.run
        ids = run.submit(tasks, size)
        with self._submitting:
            self.episodes += len(ids) * size
        return ids

    def hold(self, class_names, through):
        """Returns when an episode of each has come to wait."""
        waiting = self.model.waiting + len(class_names)
        self.submit([task(name, "Wait.") for name in class_names], through=through)
        until(lambda: self.model.waiting == waiting)

    def let_some_end(self):
        ended = len(self.of("episode_ended")) + 4 * GROUPS_IN_FLIGHT
        until(lambda: self._is_reading() and len(self.of("episode_ended")) >= ended)

    def wait_for_all(self):
        until(lambda: self._is_reading() and len(self._ended_groups) == self._submitted())

    @contextmanager
    def working(self):
        """Groups begin and end for as long as the block runs, one of them always in a sandbox."""
        stop = threading.Event()
        lanes = [("SandboxErrand", 1), *[("Errand", 2)] * (GROUPS_IN_FLIGHT - 1)]
        with ThreadPoolExecutor(len(lanes)) as threads:
            results = [threads.submit(self._keep_submitting, *lane, stop) for lane in lanes]
            try:
                self.let_some_end()
                yield
                self.let_some_end()
            finally:
                stop.set()
        for result in results:
            result.result()

    def _keep_submitting(self, class_name, size, stop):
        while not stop.is_set():
            (id,) = self.submit([task(class_name, "Go.")], size)
            until(lambda id=id: self._is_reading() and id in self._ended_groups)

    def _submitted(self):
        return self.run.state().counts.groups

    def _is_reading(self):
        assert not self._reading.done(), self._reading.exception()
        return True

    def _read(self):
        for event in self.run.events():
            self.events.append(event)
            if event.HasField("group_ended"):
                self._ended_groups.add(event.group_id)
