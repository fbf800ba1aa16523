"""Finished groups, gathered into training steps."""

from collections.abc import Callable
from dataclasses import dataclass, field

from rollmesh import v1 as pb
from rollmesh.core.errors import InputError, NotReady
from rollmesh_client.samples import Group, Sample

Keep = Callable[[Group], bool]


@dataclass
class Batch:
    groups: list[Group] = field(default_factory=list)
    dropped: list[Group] = field(default_factory=list)
    """Those read since the last batch that were stale, had no samples, or were not kept."""
    seq: int = 0
    """The `after` from which to go on. Save it with the checkpoint."""

    @property
    def samples(self) -> list[Sample]:
        return [sample for group in self.groups for sample in group.samples]

    @property
    def rewards(self) -> list[float]:
        """Of every scored episode, dropped or not, since a filter would bias their mean."""
        episodes = (each for group in (*self.groups, *self.dropped) for each in group.episodes)
        return [each.reward for each in episodes if each.HasField("reward")]


class Batcher:
    def __init__(self, run: pb.Run, size: int, keep: Keep | None) -> None:
        if size < 1:
            raise InputError(f"A batch has at least 1 group, not {size}.")
        if not run.config.model.renderer:
            raise InputError(
                f"The {run.config.model.engine!r} engine gives no tokens, so no batch would ever "
                "fill. Use a token engine, or read `groups`."
            )
        self._size, self._keep, self._batch = size, keep, Batch()

    def add(self, group: Group, run: pb.Run) -> Batch | None:
        """Returns the batch that the group completes. The whole of it is fresh as of `run`."""
        batch = self._batch
        wanted = group.samples and (self._keep is None or self._keep(group))
        (batch.groups if wanted else batch.dropped).append(group)
        batch.seq = group.seq
        if len(batch.groups) == self._size:
            self._drop_stale(run)
        if len(batch.groups) < self._size:
            return None
        self._batch = Batch()
        return batch

    def rest(self, run: pb.Run) -> list[Batch]:
        """Once the run is idle: the last, short batch if there is one."""
        if run.feed.error:
            raise NotReady(f"The run's feed has stopped: {run.feed.error}")
        self._drop_stale(run)
        return [self._batch] if self._batch.groups else []

    def _drop_stale(self, run: pb.Run) -> None:
        checked = [group.as_of(run) for group in self._batch.groups]
        self._batch.groups = [group for group in checked if not group.stale]
        self._batch.dropped += [group for group in checked if group.stale]
