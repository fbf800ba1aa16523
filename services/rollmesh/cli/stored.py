"""Opening a stored run from the command line."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from rollmesh import v1 as pb
from rollmesh.coordinator.history import read_episode
from rollmesh.coordinator.store import Reader
from rollmesh.core.errors import InputError, unknown


@dataclass(frozen=True)
class StoredEpisode:
    event: pb.Event
    """Its `episode_ended` event."""
    ended: pb.EpisodeEnded
    """With nodes and calls."""
    task_json: str
    result: pb.EpisodeResult | None
    """With advantages, once its group has ended."""


@dataclass(frozen=True)
class StoredRun:
    reader: Reader
    run: pb.Run

    def endings(self) -> Iterator[pb.Event]:
        return self.reader.events(self.run.id, ["episode_ended"])

    def episode(self, event: pb.Event) -> StoredEpisode:
        submitted, *group_end = self.reader.events_of(self.run.id, event.group_id)
        ended = read_episode(self.reader, self.run.id, event.group_id, event.episode_id)
        results = (result for end in group_end for result in end.group_ended.episodes)
        result = next((each for each in results if each.episode_id == event.episode_id), None)
        task_json = ended.task_json or submitted.group_submitted.task.data_json
        return StoredEpisode(event, ended, task_json, result)

    def require_tokens(self) -> None:
        if not self.run.config.model.renderer:
            raise InputError(
                f"The run used the {self.run.config.model.engine!r} engine, which gives no tokens. "
                "Samples need a token engine, such as `--engine vllm` or `-m local:NAME`."
            )


@contextmanager
def open_run(folder: Path, run_id: str | None) -> Iterator[StoredRun]:
    with closing(Reader(folder)) as reader:
        runs = {run.id: run for run in reader.runs()}
        if not runs:
            raise InputError(f"{folder} holds no run.")
        if run_id is None and len(runs) > 1:
            newest = ", ".join(list(runs)[::-1][:10])
            raise InputError(f"{folder} holds {len(runs)} runs. Choose one with --run: {newest}")
        if run_id is not None and run_id not in runs:
            raise unknown("run", run_id, runs)
        yield StoredRun(reader, runs[run_id or next(iter(runs))])
