"""Reading runs and their events."""

from collections.abc import Iterable, Iterator

from rollmesh import v1 as pb
from rollmesh.coordinator.store import blobs
from rollmesh.coordinator.store.database import Database
from rollmesh.coordinator.store.rows import KINDS, check_kinds
from rollmesh.core.errors import NotFound
from rollmesh.core.ids import group_of
from rollmesh.core.images import messages_in, put_back_images
from rollmesh.rpc.sizes import MAX_PAYLOAD_BYTES, chunks

_MAX_PAGE_EVENTS = 1000
_PRUNED = "SELECT id FROM pruned_groups WHERE run = ? AND id IN ?"
_FRAMING_BYTES = 4  # an event's tag and length


class NoSuchRun(NotFound):
    def __init__(self, run_id: str) -> None:
        super().__init__(f"There is no run {run_id!r:.140}.")


class Reader:
    """Outside a transaction it sees only what is committed."""

    def __init__(self, db: Database) -> None:
        self._db = db

    def runs(self) -> list[pb.Run]:
        stored = self._db.column("SELECT run FROM runs ORDER BY created_at, id")
        return list(map(pb.Run.FromString, stored))

    def run(self, run_id: str) -> pb.Run:
        for data in self._db.column("SELECT run FROM runs WHERE id = ?", run_id):
            return pb.Run.FromString(data)
        raise NoSuchRun(run_id)

    def unfinished_runs(self) -> list[str]:
        return self._db.column("SELECT id FROM runs WHERE is_unfinished = 1 ORDER BY created_at")

    def page(
        self, run_id: str, after: int, until: int, kinds: Iterable[str], *about: str
    ) -> list[pb.Event]:
        """As many as fit in a message. Large ones and images are references; see `whole`.

        `about` is a group's id and an episode's, as for `events_of`.
        """
        whose = "run = ? AND group_id = ? AND episode_id = ?" if about else "run = ?"
        within = f"FROM events WHERE {whose} AND seq > ? AND seq <= ? {_only(kinds)} ORDER BY seq"
        (last,) = self._db.column(
            f"SELECT max(seq) FROM (SELECT seq, sum(size) OVER (ORDER BY seq) AS total FROM ("
            f"SELECT seq, length(event) + {_FRAMING_BYTES} AS size {within} LIMIT ?"
            ") AS sizes) AS totals WHERE total <= ?",
            *(run_id, *about, after, until, _MAX_PAGE_EVENTS, MAX_PAYLOAD_BYTES + _FRAMING_BYTES),
        )
        if not last:
            return []
        stored = self._db.column(f"SELECT event {within}", run_id, *about, after, last)
        return list(map(pb.Event.FromString, stored))

    def pages(self, wanted: pb.ListEventsRequest) -> Iterator[list[pb.Event]]:
        after, until = wanted.after, self.run(wanted.run_id).last_seq
        check_kinds(wanted.kinds)
        group_id = wanted.group_id or group_of(wanted.episode_id)
        about = (group_id, wanted.episode_id) if wanted.WhichOneof("about") else ()
        while after < until and (
            page := self.page(wanted.run_id, after, until, set(wanted.kinds), *about)
        ):
            yield page
            after = page[-1].seq

    def events(self, run_id: str, kinds: Iterable[str] = (), after: int = 0) -> Iterator[pb.Event]:
        for page in self.pages(pb.ListEventsRequest(run_id=run_id, kinds=kinds, after=after)):
            yield from map(self.whole, page)

    def events_of(
        self, run_id: str, group_id: str, episode_id: str = "", kinds: Iterable[str] = ()
    ) -> list[pb.Event]:
        """Those of one episode or, without one, those about the group itself."""
        condition = f"group_id = ? AND episode_id = ? {_only(kinds)}"
        return self._where(run_id, condition, group_id, episode_id)

    def events_within(self, run_id: str, group_ids: list[str], *kinds: str) -> list[pb.Event]:
        """Those of the groups and of their episodes."""
        return self._where(run_id, f"group_id IN ? {_only(kinds)}", group_ids) if group_ids else []

    def following(self, run_id: str, seq: int, kind: str) -> Iterator[pb.Event]:
        """The events of this kind that come straight after `seq`, each read when it is wanted."""
        while events := self._where(run_id, f"seq = ? {_only([kind])}", seq := seq + 1):
            yield events[0]

    def submissions(self, run_id: str, ids: list[str]) -> dict[str, pb.GroupSubmitted | None]:
        """For those of the groups that are known. One that has been pruned has None."""
        events = self.events_within(run_id, ids, "group_submitted")
        pruned = dict.fromkeys(self._db.column(_PRUNED, run_id, ids))
        return pruned | {event.group_id: event.group_submitted for event in events}

    def unknown_groups(self, run_id: str, ids: list[str]) -> list[str]:
        logged = "SELECT group_id FROM events WHERE run = ? AND group_id IN ? AND episode_id = ''"
        known = {*self._db.column(logged, run_id, ids), *self._db.column(_PRUNED, run_id, ids)}
        return [id for id in ids if not id or id not in known]

    def count(self, run_id: str, after: int, until: int, kind: str) -> int:
        query = "SELECT count(*) FROM events WHERE run = ? AND seq > ? AND seq <= ? AND kind = ?"
        return int(self._db.column(query, run_id, after, until, KINDS[kind])[0])

    def whole(self, event: pb.Event) -> pb.Event:
        if event.HasField("large"):
            event = pb.Event.FromString(self.read_blob(event.large.sha256))
        put_back_images(messages_in(event), self.read_blob)
        return event

    def read_blob(self, sha256: str) -> bytes:
        return b"".join(blobs.parts(self._db, sha256))

    def blob_size(self, sha256: str) -> int:
        """0 if there is none."""
        query = "SELECT coalesce(sum(length(data)), 0) FROM blobs WHERE sha256 = ?"
        return int(self._db.column(query, sha256)[0])

    def blob(self, sha256: str) -> Iterator[bytes]:
        return (chunk for part in blobs.parts(self._db, sha256) for chunk in chunks(part))

    def _where(self, run_id: str, condition: str, *values: object) -> list[pb.Event]:
        # With ORDER BY seq, a planner may prefer to walk the whole run in that order.
        stored = self._db.run(
            f"SELECT seq, event FROM events WHERE run = ? AND {condition}", run_id, *values
        )
        return [self.whole(pb.Event.FromString(data)) for _, data in sorted(stored)]


def _only(kinds: Iterable[str]) -> str:
    numbers = ",".join(str(KINDS[kind]) for kind in kinds)
    return f"AND kind IN ({numbers})" if numbers else ""
