"""A trainer's side of rollmesh: create a run, submit tasks, and read samples as arrays."""

from rollmesh.core.errors import (
    Conflict,
    Full,
    InputError,
    NotFound,
    NotReady,
    OutOfRange,
    RollmeshError,
    Unauthenticated,
    Unavailable,
)
from rollmesh_client.arrays import Packed, Padded, Place, PlacedImage, pack, pad
from rollmesh_client.asynchronous import AsyncClient, AsyncRun
from rollmesh_client.batches import Batch
from rollmesh_client.blocking import Client, Run
from rollmesh_client.samples import Group, Sample

__all__ = [
    "AsyncClient",
    "AsyncRun",
    "Batch",
    "Client",
    "Conflict",
    "Full",
    "Group",
    "InputError",
    "NotFound",
    "NotReady",
    "OutOfRange",
    "Packed",
    "Padded",
    "Place",
    "PlacedImage",
    "RollmeshError",
    "Run",
    "Sample",
    "Unauthenticated",
    "Unavailable",
    "pack",
    "pad",
]
