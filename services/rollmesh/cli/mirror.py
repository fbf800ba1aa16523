"""Copying a remote run's events into a local folder, so that `show` and `export` can read it."""

import io
import itertools
import time
from collections.abc import Generator, Iterable
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

from rollmesh import v1 as pb
from rollmesh.coordinator.store import Reader, Row, Writer

if TYPE_CHECKING:
    from rollmesh_client import Client, Run

SERVER_FILE = "server"
"""Marks a folder as a copy, and holds the address of the original."""
_COMMIT_SECONDS = 1.0


class Mirror:
    def __init__(self, folder: Path, server: str, client: "Client") -> None:
        self._client = client
        self._writer = Writer(folder)
        with closing(Reader(folder)) as reader:
            self._rescorings = max((run.rescorings for run in reader.runs()), default=0)
        (folder / SERVER_FILE).write_text(server)

    def copy(
        self, run: pb.Run, after: int, events: Iterable[pb.Event]
    ) -> Generator[pb.Event, None, None]:
        """Passes the events on. The copy of `run` has its id and settings, but not its counts."""
        state = pb.Run(id=run.id, config=run.config, created_at=run.created_at, last_seq=after)
        state.rescorings = self._rescorings
        rows: list[Row] = []
        committed = time.monotonic()
        self._commit(state, rows)
        try:
            for event in events:
                self._copy_artifacts(event.episode_ended)
                state.rescorings = max(state.rescorings, event.run_changed.rescorings)
                rows.append(Row.of(run.id, event))
                if time.monotonic() - committed > _COMMIT_SECONDS:
                    batch, rows, committed = rows, [], time.monotonic()
                    self._commit(state, batch)
                yield event
        finally:
            self._commit(state, rows)

    def catch_up(self, run: "Run", after: int) -> None:
        state = run.state()
        for _ in self.copy(
            state, after, itertools.islice(run.events(after), state.last_seq - after)
        ):
            pass

    def close(self) -> None:
        self._writer.close()

    def _copy_artifacts(self, ended: pb.EpisodeEnded) -> None:
        for artifact in (each for trace in ended.traces for each in trace.artifacts):
            if artifact.HasField("archive"):
                self._writer.put_file(io.BytesIO(self._client.read_blob(artifact.archive)))

    def _commit(self, state: pb.Run, rows: list[Row]) -> None:
        state.last_seq = rows[-1].seq if rows else state.last_seq
        self._writer.commit([(state.id, state.SerializeToString())], rows)
