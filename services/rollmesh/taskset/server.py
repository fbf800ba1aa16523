"""The taskset service's supervisor."""

from contextlib import AbstractAsyncContextManager

from rollmesh import v1 as pb
from rollmesh.rpc.jobs import TASKSET
from rollmesh.rpc.serve import Listener
from rollmesh.workers.front import serve_jobs
from rollmesh.workers.supervisor import Placement, Pool


def serve(listener: Listener, pool: Pool) -> AbstractAsyncContextManager[str]:
    return serve_jobs(TASKSET, "rollmesh.taskset.worker", listener, pool, _place)


def _place(item: pb.TasksetInput) -> Placement:
    """Loading a dataset can hold the interpreter for minutes, which live tasks must not feel."""
    is_light = item.WhichOneof("kind") in ("setup", "play", "build")
    return Placement.SHARED if is_light else Placement.RESIDENT
