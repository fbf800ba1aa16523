"""Copying a remote run's events into a local folder, so that `show` and `export` can read it."""

import io
import itertools
import time
from collections.abc import Generator, Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from rollmesh import v1 as pb
from rollmesh.coordinator.store import blobs, open_database
from rollmesh.coordinator.store.books import open_books
from rollmesh.coordinator.store.rows import Row

if TYPE_CHECKING:
    from rollmesh_client import Client, Run

SERVER_FILE = "server"
"""Marks a folder as a copy, and holds the address of the original."""
_COMMIT_SECONDS = 1.0


class Mirror:
    def __init__(self, folder: Path, server: str, client: "Client") -> None:
        self._client = client
        self._db = open_database(folder, writing=True)
        (folder / SERVER_FILE).write_text(server)

    def copy(self, run: pb.Run, events: Iterable[pb.Event]) -> Generator[pb.Event, None, None]:
        """Passes the events on. They must be all that follow those which it has."""
        state = pb.Run(id=run.id, config=run.config, created_at=run.created_at)
        pending: list[pb.Event] = []
        committed = time.monotonic()
        self._commit(state, pending)
        try:
            for event in events:
                self._copy_artifacts(run, event)
                pending.append(event)
                if time.monotonic() - committed > _COMMIT_SECONDS:
                    batch, pending, committed = pending, [], time.monotonic()
                    self._commit(state, batch)
                yield event
        finally:
            self._commit(state, pending)

    def catch_up(self, run: "Run", after: int) -> None:
        state = run.state()
        for _ in self.copy(state, itertools.islice(run.events(after), state.last_seq - after)):
            pass

    def close(self) -> None:
        self._db.close()

    def _copy_artifacts(self, run: pb.Run, event: pb.Event) -> None:
        for artifact in (each for trace in event.episode_ended.traces for each in trace.artifacts):
            if artifact.HasField("archive"):
                archive = io.BytesIO(self._client.read_blob(artifact.archive))
                blobs.put_file(self._db, blobs.Owner(run.id, event.group_id), archive)

    def _commit(self, state: pb.Run, events: list[pb.Event]) -> None:
        with open_books(self._db, state, create=True) as books:
            books.append([Row.of(event) for event in events])
            books.run.config.CopyFrom(state.config)
            for event in events:
                _apply(event, books.run)


def _apply(event: pb.Event, run: pb.Run) -> None:
    if event.HasField("run_changed"):
        changed = event.run_changed
        run.paused, run.policy_version = changed.paused, changed.policy_version
        run.rescorings = changed.rescorings
        run.feed.CopyFrom(changed.feed)
    elif event.HasField("feed_ended"):
        run.feed.CopyFrom(event.feed_ended)
