"""Write tasks and harnesses: `import rollmesh as rm`. Trainers use `rollmesh_client`."""

import importlib
import sys
from types import ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rollmesh.core.errors import SandboxDied
    from rollmesh.core.hooks import metric, reward
    from rollmesh.core.task import Task
    from rollmesh.core.taskset import taskset
    from rollmesh.core.trace import Trace
    from rollmesh.harness.agent import Agent, Conversation, Harness, Rejected
    from rollmesh.rpc.sandbox import BlockingSandbox, ExecResult, Sandbox
    from rollmesh.v1 import Message, Sampling, Tool, ToolCall

__all__ = [
    "Agent",
    "BlockingSandbox",
    "Conversation",
    "ExecResult",
    "Harness",
    "Message",
    "Rejected",
    "Sampling",
    "Sandbox",
    "SandboxDied",
    "Task",
    "Tool",
    "ToolCall",
    "Trace",
    "metric",
    "reward",
    "taskset",
]

_HOMES = {
    "core.errors": ("SandboxDied",),
    "core.hooks": ("metric", "reward"),
    "core.task": ("Task",),
    "core.taskset": ("taskset",),
    "core.trace": ("Trace",),
    "harness.agent": ("Agent", "Conversation", "Harness", "Rejected"),
    "rpc.sandbox": ("BlockingSandbox", "ExecResult", "Sandbox"),
    "v1": ("Message", "Sampling", "Tool", "ToolCall"),
}


class _Package(ModuleType):
    def __getattr__(self, name: str) -> Any:
        """Names load on first use, so that each process imports only what it needs."""
        for home, names in _HOMES.items():
            if name in names:
                return getattr(importlib.import_module(f"{__name__}.{home}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __setattr__(self, name: str, value: Any) -> None:
        # Importing the taskset service would otherwise replace the decorator of that name.
        if name != "taskset":
            super().__setattr__(name, value)


sys.modules[__name__].__class__ = _Package
