"""Write tasks and harnesses: `import rollmesh as rm`. Trainers use `rollmesh_client`."""

import importlib
import sys
from types import ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rollmesh.core.errors import InputError, SandboxDied
    from rollmesh.core.exchange import Request, Response
    from rollmesh.core.hooks import intercept, metric, reward, solution, stop, tool
    from rollmesh.core.judge import BlockingJudge, Judge
    from rollmesh.core.mcp_server import McpServer
    from rollmesh.core.play import Play, Seat
    from rollmesh.core.sidecar import Sidecar
    from rollmesh.core.task import Task
    from rollmesh.core.taskset import taskset
    from rollmesh.core.tools import LiveTool, Toolset
    from rollmesh.core.trace import Trace
    from rollmesh.harness.agent import Agent, Conversation, Harness, Rejected
    from rollmesh.harness.programs.program import Brief, Launch, Program
    from rollmesh.rpc.sandbox import BlockingSandbox, ExecResult, Progress, Sandbox
    from rollmesh.taskset.agents import Agents, AgentStopped, Player, Talk
    from rollmesh.v1 import Bundle, Image, Message, Sampling, Tool, ToolCall

__all__ = [
    "Agent",
    "AgentStopped",
    "Agents",
    "BlockingJudge",
    "BlockingSandbox",
    "Brief",
    "Bundle",
    "Conversation",
    "ExecResult",
    "Harness",
    "Image",
    "InputError",
    "Judge",
    "Launch",
    "LiveTool",
    "McpServer",
    "Message",
    "Play",
    "Player",
    "Program",
    "Progress",
    "Rejected",
    "Request",
    "Response",
    "Sampling",
    "Sandbox",
    "SandboxDied",
    "Seat",
    "Sidecar",
    "Talk",
    "Task",
    "Tool",
    "ToolCall",
    "Toolset",
    "Trace",
    "intercept",
    "metric",
    "reward",
    "solution",
    "stop",
    "taskset",
    "tool",
]

_HOMES = {
    "core.errors": ("InputError", "SandboxDied"),
    "core.exchange": ("Request", "Response"),
    "core.hooks": ("intercept", "metric", "reward", "solution", "stop", "tool"),
    "core.judge": ("BlockingJudge", "Judge"),
    "core.mcp_server": ("McpServer",),
    "core.play": ("Play", "Seat"),
    "core.sidecar": ("Sidecar",),
    "core.task": ("Task",),
    "core.taskset": ("taskset",),
    "core.tools": ("LiveTool", "Toolset"),
    "core.trace": ("Trace",),
    "harness.agent": ("Agent", "Conversation", "Harness", "Rejected"),
    "harness.programs.program": ("Brief", "Launch", "Program"),
    "rpc.sandbox": ("BlockingSandbox", "ExecResult", "Progress", "Sandbox"),
    "taskset.agents": ("Agents", "AgentStopped", "Player", "Talk"),
    "v1": ("Bundle", "Image", "Message", "Sampling", "Tool", "ToolCall"),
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
