"""The scoring service's supervisor."""

from contextlib import AbstractAsyncContextManager

from rollmesh import v1 as pb
from rollmesh.core.hooks import SCORING_KINDS
from rollmesh.rpc.jobs import SCORING
from rollmesh.rpc.serve import Listener
from rollmesh.workers.front import serve_jobs
from rollmesh.workers.supervisor import Placement, Pool


def serve(listener: Listener, pool: Pool) -> AbstractAsyncContextManager[str]:
    return serve_jobs(SCORING, "rollmesh.scoring.worker", listener, pool, _place)


def _place(item: pb.ScoringInput) -> Placement:
    """A `def` reward gets a main thread, and can be killed without harming anyone else."""
    blocks = any(hook.blocking and hook.kind in SCORING_KINDS for hook in item.task.hooks)
    return Placement.EXCLUSIVE if blocks else Placement.SHARED
