"""The harness service's supervisor."""

from contextlib import AbstractAsyncContextManager

from rollmesh.rpc.jobs import HARNESS
from rollmesh.rpc.serve import Listener
from rollmesh.workers.front import serve_jobs
from rollmesh.workers.supervisor import Pool


def serve(listener: Listener, pool: Pool) -> AbstractAsyncContextManager[str]:
    return serve_jobs(HARNESS, "rollmesh.harness.worker", listener, pool)
