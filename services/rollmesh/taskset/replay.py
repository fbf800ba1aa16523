"""The built-in taskset that makes a task of each recorded transcript."""

import glob
import hashlib
import json
import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import pydantic

from rollmesh import v1 as pb
from rollmesh.core.errors import InputError, unknown
from rollmesh.core.hooks import reward
from rollmesh.core.packing import MAX_KEY_CHARS
from rollmesh.core.task import Task
from rollmesh.core.taskset import taskset
from rollmesh.taskset.data import cells, transcripts
from rollmesh.taskset.data.arrow import read_dataset, read_parquet
from rollmesh.taskset.data.json_rows import read_objects
from rollmesh.taskset.data.rows import Columns, Row, refuse_unused

SUFFIXES = (".jsonl", ".ndjson", ".json", ".parquet")
_NO_LIMIT = 2**32 - 1

Source = str | Annotated[list[str], pydantic.Field(min_length=1)]


class Transcript(Task):
    """Its prompt is the whole conversation, through the last reply."""

    offered: list[dict[str, Any]] = pydantic.Field(default_factory=list)
    """The tools, as OpenAI's chat API takes them."""
    recorded_reward: float | None = None
    place: str = ""
    """Its file and line."""
    limits: dict[str, int | float] = pydantic.Field(
        default={"turns": _NO_LIMIT, "tokens": _NO_LIMIT}
    )

    def prompt_tools(self) -> list[pb.Tool]:
        return list(map(transcripts.tool, self.offered))

    @reward
    async def recorded(self) -> float:
        """Where the data has no rewards, 0 leaves the total to those that the run plugs in."""
        return self.recorded_reward or 0.0


@taskset
def replay(
    split: str,
    source: Source,
    messages_column: str = "messages",
    tools_column: str | None = None,
    reward_column: str | None = None,
    id_column: str | None = None,
    reasoning: bool = True,
    hf_config: str | None = None,
    hf_split: str | None = None,
) -> Iterator[Transcript]:
    """Recorded transcripts, from files or a Hugging Face dataset, as traces with no model call."""
    main = {"messages": messages_column}
    columns = Columns(main, tools=tools_column, reward=reward_column, id=id_column)
    if isinstance(source, str) and source.startswith("hf:"):
        rows = read_dataset(source, columns, hf_config, hf_split, split)
    else:
        refuse_unused("a Hugging Face dataset", hf_config=hf_config, hf_split=hf_split)
        rows = (row for path in find_files(source) for row in _read_file(path, columns))
    return _tasks(rows, reasoning)


def find_files(source: Source) -> list[Path]:
    """Each name is a file, a folder or a glob. A file that several of them name counts once."""
    paths: list[Path] = []
    for name in [source] if isinstance(source, str) else source:
        matches = [name] if name and Path(name).exists() else glob.glob(name, recursive=True)  # noqa: PTH207
        found = {file for match in matches for file in _files_in(Path(match))}
        if not found:
            raise InputError(f"taskset.source: {name} names no file of transcripts.")
        paths += sorted(found)
    return list(dict.fromkeys(paths))


def _files_in(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    visible = (file for file in path.iterdir() if not file.name.startswith("."))
    return [file for file in visible if file.suffix.lower() in SUFFIXES]


def _read_file(path: Path, columns: Columns) -> Iterator[Row]:
    if (suffix := path.suffix.lower()) not in SUFFIXES:
        raise InputError(f"{path}: {unknown('file type', suffix, SUFFIXES)}")
    if suffix == ".parquet":
        yield from read_parquet(path, columns)
        return
    for place, value in read_objects(path, columns):
        for record in _records(value):
            located = columns.locate(list(record), place)
            yield Row(place, {role: record[name] for role, name in located.items()})


def _records(row: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """An episode from `rollmesh export` gives a record for each trace that was scored."""
    match row:
        case {"episode": _, "traces": list(traces)}:
            yield from (record for trace in traces for record in _records(trace))
        case {"seat": _, "nodes": _, "messages": messages, "tools": tools, "reward": reward}:
            if reward is not None and messages:
                yield {"messages": messages, "tools": tools, "reward": reward}
        case _:
            yield row


def _tasks(rows: Iterable[Row], reasoning: bool) -> Iterator[Transcript]:
    first: Transcript | None = None
    for row in rows:
        try:
            task = _task(row, reasoning)
        except InputError as error:
            raise InputError(f"{row.place}: {error}") from None
        first = first or task
        if (first.recorded_reward is None) != (task.recorded_reward is None):
            raise InputError(
                f"{row.place}: Only one of this row and {first.place} has a reward, and a missing "
                "reward is not 0. Fill it in, or go without them: --set taskset.reward_column="
            )
        yield task


def _task(row: Row, reasoning: bool) -> Transcript:
    messages = transcripts.messages(row.cells["messages"], reasoning=reasoning)
    tools = transcripts.tools(row.cells.get("tools"))
    id = cells.text(row.cells.get("id"), "id").strip()
    if len(id) > MAX_KEY_CHARS:
        raise InputError(f"An id may have {MAX_KEY_CHARS} characters. Shorten it.")
    return Transcript(
        # The usual key would hash the place too.
        id=id or hashlib.sha256(json.dumps([messages, tools]).encode()).hexdigest()[:16],
        prompt=messages,
        offered=tools,
        recorded_reward=_reward(row.cells.get("reward")),
        place=row.place,
    )


def _reward(cell: Any) -> float | None:
    if cell is None:
        return None
    with suppress(TypeError, ValueError, OverflowError):
        if math.isfinite(number := float(cell)):
            return number
    raise InputError(
        f"The reward must be a finite number, not {cell!r:.60}. "
        "Change it, or go without rewards: --set taskset.reward_column="
    )
