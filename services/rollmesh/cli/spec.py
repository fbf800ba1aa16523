"""How to run one service, as plain data that can be handed to a child process."""

from dataclasses import dataclass, field

SERVICES = ("coordinator", "runtime", "harness", "taskset", "scoring", "policy")
FIRST_PORT = 7400
STORE_VARIABLE = "ROLLMESH_STORE"


@dataclass(frozen=True)
class Spec:
    service: str = ""
    listen: str = ""
    tls_cert: str | None = None
    tls_key: str | None = None
    drain_seconds: float = 300
    metrics: str = ""

    store: str = ""
    peers: dict[str, list[str]] = field(default_factory=dict)
    """The coordinator's addresses for each other service."""
    lease_seconds: float = 60
    resume: bool = True
    gateway: str = ""
    gateway_host: str = ""

    model: str = ""
    device: str = "auto"
    dtype: str = "auto"
    max_batch: int = 32

    workers: int = 1
    max_workers: int = 32
    capacity: int | None = None
