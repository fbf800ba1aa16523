"""The rows of a file, played against a running NeMo Gym resources server."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import pydantic

import rollmesh as rm
from rollmesh.core.errors import InputError
from rollmesh.ecosystems.nemo_gym.responses import REQUEST, read_row
from rollmesh.ecosystems.nemo_gym.task import NemoGymTask
from rollmesh.ecosystems.servers.catalog import consult
from rollmesh.ecosystems.servers.connection import Connection
from rollmesh.ecosystems.servers.task import Url, Variable
from rollmesh.taskset.data.json_rows import read_objects
from rollmesh.taskset.data.rows import Columns

__all__ = ["NemoGymTask", "nemo_gym"]


@rm.taskset
def nemo_gym(
    source: str,
    url: Url,
    floor: pydantic.FiniteFloat = 0.0,
    show_exceptions: bool = False,
    api_key_env: Variable | None = None,
    connect_seconds: pydantic.NonNegativeFloat = 60,
) -> Iterator[NemoGymTask]:
    """Rows for a running NeMo Gym resources server: nemo-gym:FILE --set taskset.url=URL"""
    if "://" in source:
        raise InputError("Name the file of rows, as in nemo-gym:rows.jsonl --set taskset.url=URL")
    server = Connection(url, api_key_env)
    consult(server, lambda: server.fetch("/"))  # to refuse a wrong URL at once
    seen = Counter[bytes]()
    for place, written in read_objects(Path(source), Columns({REQUEST: REQUEST})):
        text = json.dumps(written)
        try:
            read_row(row := json.loads(text))
        except InputError as error:
            raise InputError(f"{place}: {error}") from None
        # A game's file may repeat one row, for the server to deal afresh each time.
        seen[content := hashlib.sha256(text.encode()).digest()] += 1
        key = hashlib.sha256(b"%b%d" % (content, seen[content])).hexdigest()[:16]
        yield NemoGymTask(
            id=key,
            url=url,
            row=row,
            seed=int(key[:7], 16),
            floor=floor,
            show_exceptions=show_exceptions,
            api_key_env=api_key_env,
            connect_seconds=connect_seconds,
        )
