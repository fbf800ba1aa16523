"""Opening a stored run from the command line."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from rollmesh import v1 as pb
from rollmesh.coordinator.history import as_rescored, read_episode, read_samples
from rollmesh.coordinator.store import is_url, open_reader
from rollmesh.coordinator.store.reader import Reader
from rollmesh.core.errors import InputError, unknown
from rollmesh.core.groups import ending_of, summary_of
from rollmesh.core.seats import model_of


@dataclass(frozen=True)
class StoredEpisode:
    event: pb.Event
    """Its ending, for the ids."""
    ended: pb.EpisodeEnded
    """With nodes and calls."""
    task_json: str
    mix_name: str
    group: pb.GroupEnded | None
    """Once it has ended."""
    earlier: list[pb.EpisodeEnded]
    """Its endings before it was last rescored, oldest first."""

    @property
    def result(self) -> pb.EpisodeResult | None:
        results = self.group.episodes if self.group else ()
        return next((each for each in results if each.episode_id == self.event.episode_id), None)

    def advantage(self, trace: pb.Trace) -> float | None:
        results = self.result.traces if self.result else ()
        known = (each for each in results if each.HasField("advantage"))
        return next((each.advantage for each in known if each.trace_id == trace.id), None)


@dataclass(frozen=True)
class StoredRun:
    reader: Reader
    run: pb.Run
    rescoring: int
    """Whose scores to give. 0 is the first scoring."""

    def endings(self, kind: str = "episode_ended") -> Iterator[pb.Event]:
        return map(self._as_rescored, self.reader.events(self.run.id, [kind]))

    def episode(self, event: pb.Event) -> StoredEpisode:
        reader, run_id, group_id = self.reader, self.run.id, event.group_id
        kinds = ["group_submitted", "group_ended"]
        submitted, *group_end = reader.events_of(run_id, group_id, kinds=kinds)
        ended = read_episode(reader, run_id, group_id, event.episode_id, self.rescoring)
        group = summary_of(self._as_rescored(group_end[0])) if group_end else None
        task = submitted.group_submitted.task
        task_json = ended.task_json or task.data_json
        return StoredEpisode(event, ended, task_json, task.mix_name, group, self._earlier(event))

    def episodes(self) -> Iterator[StoredEpisode]:
        return map(self.episode, self.endings())

    def samples(self) -> Iterator[tuple[pb.GroupEnded, pb.Sample]]:
        """Each with its group, by the code that serves them to a trainer."""
        self.require_tokens()
        for end in self.endings("group_ended"):
            for sample in read_samples(self.reader, self.run, end):
                yield summary_of(end), sample

    def model_of(self, seat: str) -> pb.Model:
        return model_of(self.run.config, seat)

    def _as_rescored(self, end: pb.Event) -> pb.Event:
        return as_rescored(self.reader, self.run.id, end, self.rescoring)

    def _earlier(self, event: pb.Event) -> list[pb.EpisodeEnded]:
        if not self.rescoring:
            return []
        kinds = ["episode_ended", "episode_rescored"]
        events = self.reader.events_of(self.run.id, event.group_id, event.episode_id, kinds)
        latest = {each.rescoring: each for each in events if each.rescoring <= self.rescoring}
        return [ending_of(each) for each in latest.values()][:-1]

    def require_tokens(self) -> None:
        model = self.run.config.model
        if not model.renderer and model.engine == "replay":
            raise InputError("The run has no tokens. For samples, replay with --tokenizer NAME.")
        if not model.renderer:
            raise InputError(
                f"The run used the {model.engine!r} engine, which gives no tokens. "
                "For samples, run `eval` with a token engine: `--engine vllm`, or `-m local:NAME`."
            )


@contextmanager
def open_run(
    store: str | Path, run_id: str | None, rescoring: int | None = None
) -> Iterator[StoredRun]:
    folder = "The database" if is_url(store) else store  # a URL may hold a password
    with open_reader(store) as reader:
        runs = {run.id: run for run in reader.runs()}
        if not runs:
            raise InputError(f"{folder} holds no run.")
        if run_id is None and len(runs) > 1:
            newest = ", ".join(list(runs)[::-1][:10])
            raise InputError(f"{folder} holds {len(runs)} runs. Choose one with --run: {newest}")
        if run_id is not None and run_id not in runs:
            raise unknown("run", run_id, runs)
        run = runs[run_id or next(iter(runs))]
        if rescoring is not None and rescoring > run.rescorings:
            raise InputError(f"--rescoring is from 0, the first scoring, to {run.rescorings}.")
        if run.pruned_seq:
            print(f"Groups that ended by event {run.pruned_seq} were pruned.", file=sys.stderr)
        yield StoredRun(reader, run, run.rescorings if rescoring is None else rescoring)
