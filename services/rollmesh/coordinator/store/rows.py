"""An event on its way into the store."""

import copy
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from rollmesh import v1 as pb
from rollmesh.core.errors import unknown
from rollmesh.core.images import images_in, messages_in, take_out_images
from rollmesh.core.settings import short_name

KINDS = {field.name: field.number for field in pb.Event.DESCRIPTOR.oneofs_by_name["kind"].fields}
RESCORED = (KINDS["episode_rescored"], KINDS["group_rescored"])


def check_kinds(kinds: Iterable[str]) -> None:
    for kind in set(kinds) - KINDS.keys():
        raise unknown("kind of event", kind, KINDS)


class Row(NamedTuple):
    """It is serialized at the moment that it happens, and numbered when it is committed."""

    kind: int
    group_id: str
    episode_id: str
    event: bytes
    images: Mapping[str, bytes]
    """Those that the event refers to, by their hashes."""
    counts: Mapping[str, int]
    """What it adds to the fields of `Run.counts`."""

    @classmethod
    def of(cls, event: pb.Event) -> "Row":
        kind, images = str(event.WhichOneof("kind")), {}
        if images_in(messages_in(event)):
            event = copy.copy(event)
            images = take_out_images(messages_in(event))
        data, counts = event.SerializeToString(), _counts(kind, event)
        return cls(KINDS[kind], event.group_id, event.episode_id, data, images, counts)

    @property
    def size(self) -> int:
        return len(self.event) + sum(map(len, self.images.values()))


def _counts(kind: str, event: pb.Event) -> Mapping[str, int]:
    match kind:
        case "group_submitted":
            return {"groups": 1, "episodes": event.group_submitted.size}
        case "episode_ended":
            return {short_name(pb.Status, event.episode_ended.status): 1}
        case "group_ended":
            return {"ended_groups": 1, "stale_groups": event.group_ended.stale}
    return {}
