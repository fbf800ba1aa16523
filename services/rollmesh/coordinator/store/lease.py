"""A coordinator's hold on some of a run's groups.

Groups change hands only under the run's books, and events are logged only under them too. So
whoever has lost a group finds that out before it can log anything more of it, whatever its clock
says and however long it was frozen.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace
from typing import Any

from rollmesh import v1 as pb
from rollmesh.coordinator.store.books import Books, unfinished_episodes
from rollmesh.coordinator.store.shares import Shares, Standing
from rollmesh.core.errors import NotReady

MAX_CLAIMS = 1000
"""In one commit."""
_PROGRESS = ("attempt_started", "attempt_abandoned", "episode_ended")
_RELEASE = "UPDATE open_groups SET holder = '', is_seized = 0 WHERE run = ? AND holder = ?"
_COLUMNS = ", ".join(Standing.__annotations__)


@dataclass(frozen=True)
class Claim:
    submitted: pb.Event
    progress: list[pb.Event]
    """The starts and ends of attempts and episodes under its earlier holders."""
    is_seized: bool


class Lease:
    def __init__(self, books: Books, own: Standing, seconds: float) -> None:
        self._books, self._db, self._run_id = books, books.db, books.run.id
        now = self._db.now()
        rows = self._db.run(f"SELECT {_COLUMNS} FROM leases WHERE run = ?", self._run_id)
        stored = {row[0]: Standing(*row) for row in rows}
        self._stored = stored.pop(own.holder, None)
        self.others = []
        for other in stored.values():
            if self._db.is_shared and other.expires_at > now:
                self.others.append(other)
            else:
                self._end(other.holder)
        self.claims: list[Claim] = []
        self.kept = self._find_kept(own)
        """None if it has all that it thinks it has. Otherwise, the groups that it still has."""
        episodes = 0 if self.kept == set() else own.episodes
        self.own = replace(
            own, expires_at=now + seconds, commits=own.commits + 1, episodes=episodes
        )
        self.is_rescoring = bool(own.is_rescoring and self._stored and self._stored.is_rescoring)

    def release(self, group_ids: list[str]) -> None:
        if group_ids:
            self._db.run(f"{_RELEASE} AND id IN ?", self._run_id, self.own.holder, group_ids)
            self._books.is_news = True

    def seize(self, group_ids: list[str] | None, until: int) -> list[str]:
        """Takes some of those that are open, or of all, from whoever has them. Gives their ids.

        One that another has seized stays there, or the two could take it in turns for ever.
        """
        among, ids = ("", []) if group_ids is None else ("AND id IN ?", [group_ids])
        found = self._db.run(
            "SELECT id, size, claims, holder, is_seized FROM open_groups "
            f"WHERE run = ? AND seq <= ? {among} LIMIT {MAX_CLAIMS}",
            *(self._run_id, until, *ids),
        )
        taken = [row[:4] for row in found if row[3] != self.own.holder and not row[4]]
        if losers := list({holder for *_, holder in taken if holder}):
            tell = "UPDATE leases SET has_lost_some = 1 WHERE run = ? AND holder IN ?"
            self._db.run(tell, self._run_id, losers)
        self._take([row[:3] for row in taken], is_seized=True)
        return [row[0] for row in found]

    def begin_rescoring(self) -> int:
        """Gives its number."""
        if any(other.is_rescoring for other in self.others):
            raise being_rescored(self._run_id)
        self.is_rescoring = True
        return self._books.run.rescorings + 1

    def claim_share(self) -> Shares:
        run = self._books.run
        shares = Shares(run.config.concurrency, unfinished_episodes(run), self.own, self.others)
        wanted = shares.episodes_to_hold - self.own.episodes
        if wanted > 0:
            waiting = self._db.run(
                "SELECT id, size, claims FROM open_groups WHERE run = ? AND holder = '' "
                "ORDER BY seq LIMIT ?",
                *(self._run_id, min(wanted, MAX_CLAIMS)),
            )
            chosen = []
            for row in waiting:
                if wanted > 0:
                    chosen.append(row)
                    wanted -= row[1]
            self._take(chosen, is_seized=False)
        return shares

    def save(self, slots: int) -> Standing:
        """A coordinator with no part in the run has no row."""
        own = replace(self.own, slots=slots, is_rescoring=self.is_rescoring)
        if self._stored:
            self._db.run(
                "DELETE FROM leases WHERE run = ? AND holder = ?", self._run_id, own.holder
            )
        if has_part := own.is_working or own.episodes or own.is_rescoring:
            holder, expires_at, *numbers = astuple(own)
            self._db.insert("leases", [(self._run_id, holder, expires_at, *map(int, numbers))])
        was = self._stored and replace(self._stored, expires_at=own.expires_at, commits=own.commits)
        self._books.is_news |= was != (own if has_part else None)
        return own

    def _find_kept(self, own: Standing) -> set[str] | None:
        if self._stored and self._stored.commits != own.commits:
            # A commit went through whose answer it never got, so it must start over.
            self._end(own.holder)
            self._stored = None
        if not self._stored:
            return set()
        if not self._stored.has_lost_some:
            return None
        held = "SELECT id FROM open_groups WHERE run = ? AND holder = ?"
        return set(self._db.column(held, self._run_id, own.holder))

    def _end(self, holder: str) -> None:
        which = (self._run_id, holder)
        self._db.run(_RELEASE, *which)
        self._db.run("DELETE FROM leases WHERE run = ? AND holder = ?", *which)
        self._books.is_news = True

    def _take(self, rows: Sequence[tuple[Any, ...]], *, is_seized: bool) -> None:
        if not (ids := [id for id, _, _ in rows]):
            return
        self._db.run(
            "UPDATE open_groups SET holder = ?, is_seized = ?, claims = claims + 1 "
            "WHERE run = ? AND id IN ?",
            *(self.own.holder, int(is_seized), self._run_id, ids),
        )
        reader, progress = self._books.reader, defaultdict(list)
        held_before = [id for id, _, claims in rows if claims]
        for event in reader.events_within(self._run_id, held_before, *_PROGRESS):
            progress[event.group_id].append(event)
        for event in reader.events_within(self._run_id, ids, "group_submitted"):
            self.claims.append(Claim(event, progress[event.group_id], is_seized))
        self.own = replace(self.own, episodes=self.own.episodes + sum(row[1] for row in rows))


def being_rescored(run_id: str) -> NotReady:
    return NotReady(f"The run {run_id} is being rescored. Wait for that to end.")
