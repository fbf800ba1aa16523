"""What the blocking and the asynchronous client share: everything but waiting."""

import json
import os
import time
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, TypeVar

import grpc

from rollmesh import v1 as pb
from rollmesh.core import settings
from rollmesh.core.errors import InputError, Unavailable, unknown
from rollmesh.core.ids import new_run_id
from rollmesh.rpc.connect import Address
from rollmesh.rpc.sizes import MAX_PAYLOAD_BYTES, chunks
from rollmesh.rpc.status import from_status

TaskOrRow = pb.Task | Mapping[str, Any]
MaybeLarge = TypeVar("MaybeLarge", pb.Task, pb.Event)
Split = Literal["train", "eval"]

SERVER_VARIABLE = "ROLLMESH_SERVER"
DEFAULT_SERVER = "127.0.0.1:7400"
FIRST_CONTACT_SECONDS = 5.0
RESCORING_CUT_OFF = "The coordinator went away. The earlier scores stand, so rescore again."
_SPLITS = {"train": pb.SPLIT_TRAIN, "eval": pb.SPLIT_EVAL}
# A server that is shutting down cancels its streams.
_INTERRUPTIONS = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED)


class Server:
    """Where the coordinator is, and how long it is worth waiting for."""

    def __init__(self, address: str | None, reconnect_seconds: float) -> None:
        self.address = Address(address or os.environ.get(SERVER_VARIABLE) or DEFAULT_SERVER)
        self._reconnect_seconds = reconnect_seconds
        self._patience = min(FIRST_CONTACT_SECONDS, reconnect_seconds)  # it may be a typo
        self._down_since: float | None = None

    def answered(self) -> None:
        self._patience, self._down_since = self._reconnect_seconds, None

    def delay_after(self, error: grpc.RpcError) -> float:
        """How long to wait before trying again. Raises if there is no point."""
        if error.code() not in _INTERRUPTIONS:
            raise from_status(error) from None
        details, now = error.details() or "", time.monotonic()
        self._down_since = self._down_since or now
        if now - self._down_since >= self._patience:
            self._down_since = None
            problem = f"The coordinator at {self.address.text} does not answer: {details}"
            raise Unavailable(f"{problem}. Is `rollmesh serve` running there?") from None
        return 0.1


def create_run(run_id: str | None, given: Mapping[str, Any]) -> pb.CreateRunRequest:
    """The id is made here, so that the call is safe to repeat."""
    config = settings.build(pb.RunConfig, given)
    return pb.CreateRunRequest(run_id=run_id or new_run_id(), config=config)


def update_run(
    run_id: str,
    paused: bool | None,
    policy_version: int | None,
    concurrency: int | None,
    endpoints: Sequence[str],
) -> pb.UpdateRunRequest:
    changes = {"paused": paused, "policy_version": policy_version, "concurrency": concurrency}
    return settings.build(pb.UpdateRunRequest, changes | {"run_id": run_id, "endpoints": endpoints})


def list_tasks(
    run_id: str,
    split: Split,
    offset: int,
    limit: int | None,
    shuffle_seed: int | None,
    mix_name: str,
) -> pb.ListTasksRequest:
    if split not in _SPLITS:
        raise unknown("split", split, _SPLITS)
    return pb.ListTasksRequest(
        run_id=run_id,
        split=_SPLITS[split],
        offset=offset,
        limit=limit,
        shuffle_seed=shuffle_seed,
        mix_name=mix_name,
    )


def advance(request: pb.ListTasksRequest) -> None:
    request.offset += 1
    if request.HasField("limit"):
        request.limit -= 1


def groups(
    tasks: Iterable[TaskOrRow], size: int, ids: Sequence[str] | None, mix_name: str
) -> list[pb.Group]:
    if isinstance(tasks, pb.Task | Mapping):
        raise InputError("`submit` takes a list of tasks. Put the one task in a list.")
    whole = [
        t if isinstance(t, pb.Task) else pb.Task(data_json=json.dumps(t), mix_name=mix_name)
        for t in tasks
    ]
    ids = [uuid.uuid4().hex[:16] for _ in whole] if ids is None else ids
    if isinstance(ids, str) or len(ids) != len(whole):
        raise InputError(f"`ids` must be a list with one id for each of the {len(whole)} tasks.")
    return [pb.Group(id=id, task=task, size=size) for id, task in zip(ids, whole, strict=True)]


def too_large(groups: Iterable[pb.Group]) -> list[pb.Task]:
    return [group.task for group in groups if group.ByteSize() > MAX_PAYLOAD_BYTES]


def blob_of(task: pb.Task) -> Iterator[pb.WriteBlobRequest]:
    return (pb.WriteBlobRequest(data=chunk) for chunk in chunks(task.SerializeToString()))


def rescore(run_id: str, given: Mapping[str, Any]) -> pb.RescoreRequest:
    return settings.build(pb.RescoreRequest, {**given, "run_id": run_id})


def cancel(run_id: str, group_ids: Iterable[str]) -> Iterator[pb.CancelRequest]:
    ids = [group_ids] if isinstance(group_ids, str) else list(group_ids)
    return (pb.CancelRequest(run_id=run_id, group_ids=some) for some in chunks(ids, 4096))
