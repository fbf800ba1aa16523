"""Removing the Pods that a killed runtime left.

One that is running ends as soon as its runtime's connection closes. That leaves those that have
ended, and those that never started, which say by when they should have.
"""

import asyncio
import time
from contextlib import suppress

from rollmesh.core.errors import RollmeshError
from rollmesh.runtime.kubernetes import manifests
from rollmesh.runtime.kubernetes.api import Api

SWEEP_SECONDS = 30
# A cluster's clock and ours may differ, and the Pod's own runtime should be the first to give up.
_MARGIN_SECONDS = 60


async def sweep_forever(api: Api) -> None:
    while True:
        with suppress(RollmeshError):  # the next round tries again
            await sweep(api)
        with suppress(RollmeshError):
            await furnish(api)
        await asyncio.sleep(SWEEP_SECONDS)


async def sweep(api: Api) -> None:
    """The API server answers from its cache, and sends only the Pods that are to go."""
    late = f"{manifests.START_BY}<{int(time.time()) - _MARGIN_SECONDS}"
    ended = "status.phase!=Pending,status.phase!=Running"
    for labels, fields in ((manifests.START_BY, ended), (late, "status.phase=Pending")):
        found = await api.pods(labelSelector=labels, fieldSelector=fields, resourceVersion="0")
        for pod in found["items"]:
            if not pod["metadata"].get("deletionTimestamp"):
                await api.delete(pod["metadata"]["name"])


async def furnish(api: Api) -> None:
    """Makes what all Pods rely on, unless it is there."""
    await api.ensure("configmaps", manifests.guest_source())
    for policy in manifests.network_policies():
        await api.ensure("networkpolicies", policy)
