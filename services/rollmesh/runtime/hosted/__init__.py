"""The `modal` and `prime` backends: sandboxes that a provider hosts, with our guest in them.

Each SDK is an extra, so nothing imports one until its backend is checked.
"""

import asyncio

import pydantic

from rollmesh.core.errors import require
from rollmesh.runtime.hosted.backend import Hosted
from rollmesh.runtime.hosted.provider import Provider


class Modal(Hosted):
    """A Modal Sandbox for each sandbox. Needs `rollmesh[modal]` and an account."""

    app: str = pydantic.Field(default="rollmesh", min_length=1)
    """The Modal App that sandboxes belong to. It is made if it is missing."""
    registry_secret: str | None = None
    """The name of a Modal Secret with the login for private images."""
    vm: bool = False
    """Ask for a virtual machine, and do not leave the choice to Modal."""

    async def _new_provider(self) -> Provider:
        await asyncio.to_thread(require, "modal", "modal")
        from rollmesh.runtime.hosted.modal import ModalProvider

        return ModalProvider(self)


class Prime(Hosted):
    """A Prime Intellect virtual machine for each sandbox. Needs `rollmesh[prime]` and a key."""

    disk_gb: float = pydantic.Field(default=5, gt=0, allow_inf_nan=False)

    async def _new_provider(self) -> Provider:
        await asyncio.to_thread(require, "prime_sandboxes", "prime")
        from rollmesh.runtime.hosted.prime import PrimeProvider

        return PrimeProvider(self)
