"""A trainer that reads both views of a run as it goes, resuming after each break."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor


class Follower:
    def __init__(self, run, is_reading):
        self.run, self.events, self.groups = run, [], []
        self._is_reading = is_reading
        self._is_last_round = threading.Event()
        self._pool = ThreadPoolExecutor()
        self._reading = [
            self._pool.submit(self._follow, run.events, self.events),
            self._pool.submit(self._follow, run.groups, self.groups),
        ]

    @property
    def position(self):
        return self.groups[-1].seq if self.groups else 0

    def finish(self):
        """Once the run is idle."""
        self._is_last_round.set()
        for reading in self._reading:
            reading.result()

    def close(self):
        self._is_last_round.set()
        self._pool.shutdown(wait=False)

    def _follow(self, view, read):
        is_last = False
        while not is_last:
            is_last = self._is_last_round.wait(0.5)
            for item in view(read[-1].seq if read else 0, until_idle=True):
                while not self._is_reading.is_set():
                    time.sleep(0.05)
                read.append(item)
