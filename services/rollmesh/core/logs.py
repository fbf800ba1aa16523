"""A service's log, as text or as JSON Lines that name the run and the episode."""

import json
import logging
import os
from contextvars import ContextVar
from datetime import UTC, datetime

FORMAT_VARIABLE = "ROLLMESH_LOG_FORMAT"
_SERVICE_VARIABLE = "ROLLMESH_LOG_SERVICE"

owner = ContextVar("owner", default="")
"""What the code that is running works for: RUN, or RUN/EPISODE."""


def start(service: str) -> None:
    os.environ[_SERVICE_VARIABLE] = service
    start_in_worker()
    logging.basicConfig(format=f"%(asctime)s {service}: %(message)s")


def start_in_worker() -> None:
    """Unless JSON was asked for, logging is left for users' code to set up."""
    if os.environ.get(FORMAT_VARIABLE) == "json":
        handler = logging.StreamHandler()
        handler.setFormatter(_Json())
        logging.basicConfig(handlers=[handler])
        logging.captureWarnings(True)
        logging.getLogger("rollmesh").setLevel(logging.INFO)


class _Json(logging.Formatter):
    """A record may bring an `owner` of its own, and more `fields`."""

    def format(self, record: logging.LogRecord) -> str:
        run, _, episode = str(getattr(record, "owner", owner.get())).partition("/")
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "service": os.environ.get(_SERVICE_VARIABLE),
            "logger": record.name,
            "run": run,
            "episode": episode,
            "message": record.getMessage(),
            "exception": record.exc_info and self.formatException(record.exc_info),
        }
        given = {name: value for name, value in line.items() if value}
        return json.dumps(given | getattr(record, "fields", {}), default=str)
