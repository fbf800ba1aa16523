import itertools
from collections import Counter
from dataclasses import replace

from rollmesh import v1 as pb
from rollmesh.coordinator.store.books import open_books
from rollmesh.coordinator.store.commit import Batch, commit
from rollmesh.coordinator.store.rows import Row
from rollmesh.coordinator.store.shares import Standing

_numbers = itertools.count()


def create_run(db, concurrency=4):
    new = pb.Run(id=f"run-{next(_numbers)}", config=pb.RunConfig(concurrency=concurrency))
    with open_books(db, new, create=True) as books:
        books.changed()
    return books.run


def append(db, run, *events):
    with open_books(db, run) as books:
        books.append(list(map(Row.of, events)))
    return books.run


def submitted(id, size=1, **task):
    return pb.Event(group_id=id, group_submitted=pb.GroupSubmitted(size=size, task=task))


def endings(id):
    """Of a group of one."""
    ended = pb.EpisodeEnded(status=pb.STATUS_SCORED)
    return [
        pb.Event(group_id=id, episode_id=f"{id}.0", episode_ended=ended),
        pb.Event(group_id=id, group_ended=pb.GroupEnded()),
    ]


class Holder:
    """A coordinator's side of the commits, for groups of one."""

    def __init__(self, db, run, name):
        self.db, self.run, self.own = db, run, Standing(name, is_working=True)
        self.groups, self.slots = [], 0

    def commit(self, ending=(), *, seconds=60, changes=(), hears_back=True):
        rows = [Row.of(event) for id in ending for event in endings(id)]
        groups = [id for id in self.groups if id not in ending]
        own = replace(self.own, episodes=len(groups), slots=self.slots)
        outcome = commit(self.db, Batch(self.run, own, 0, rows, None, "", changes, []), seconds)
        if hears_back:
            self.own, self.slots = outcome.own, outcome.slots
            self.groups = [id for id in groups if outcome.kept is None or id in outcome.kept]
            self.groups += [claim.submitted.group_id for claim in outcome.claims]
        return outcome


def assert_sound(events, episodes):
    """No gap or duplicate, one ending each, and no attempt left open or opened twice."""
    assert [event.seq for event in events] == list(range(1, len(events) + 1))
    assert Counter(
        Counter(e.episode_id for e in events if e.HasField("episode_ended")).values()
    ) == {1: episodes}
    running, ended = {}, set()
    for event in (each for each in events if each.episode_id):
        assert event.episode_id not in ended
        if event.HasField("attempt_started"):
            assert running.setdefault(event.episode_id, event.attempt) == event.attempt
        elif event.episode_ended.status != pb.STATUS_CANCELLED:
            assert running[event.episode_id] == event.attempt
        if event.WhichOneof("kind") in ("attempt_abandoned", "episode_ended"):
            running.pop(event.episode_id, None)
        if event.HasField("episode_ended"):
            ended.add(event.episode_id)
    assert not running
