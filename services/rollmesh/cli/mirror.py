"""Copying a remote run's events into a local folder, so that `show` and `export` can read it."""

import time
from collections.abc import Generator, Iterable
from pathlib import Path

from rollmesh import v1 as pb
from rollmesh.coordinator.store import Row, Writer

SERVER_FILE = "server"
"""Marks a folder as a copy, and holds the address of the original."""
_COMMIT_SECONDS = 1.0


class Mirror:
    def __init__(self, folder: Path, server: str) -> None:
        self._writer = Writer(folder)
        (folder / SERVER_FILE).write_text(server)

    def copy(
        self, run: pb.Run, after: int, events: Iterable[pb.Event]
    ) -> Generator[pb.Event, None, None]:
        """Passes the events on. The copy of `run` is good for its id and configuration only."""
        state = pb.Run(id=run.id, config=run.config, created_at=run.created_at, last_seq=after)
        rows: list[Row] = []
        committed = time.monotonic()
        self._commit(state, rows)
        try:
            for event in events:
                rows.append(Row.of(run.id, event))
                if time.monotonic() - committed > _COMMIT_SECONDS:
                    batch, rows, committed = rows, [], time.monotonic()
                    self._commit(state, batch)
                yield event
        finally:
            self._commit(state, rows)

    def close(self) -> None:
        self._writer.close()

    def _commit(self, state: pb.Run, rows: list[Row]) -> None:
        state.last_seq = rows[-1].seq if rows else state.last_seq
        self._writer.commit([(state.id, state.SerializeToString())], rows)
