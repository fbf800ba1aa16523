"""The built-in taskset that makes a task of each row of a data file."""

from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Literal

import pydantic

from rollmesh.core.errors import InputError, unknown
from rollmesh.core.taskset import DATA_SUFFIXES, taskset
from rollmesh.taskset.data.arrow import read_dataset, read_parquet
from rollmesh.taskset.data.builder import TaskBuilder
from rollmesh.taskset.data.delimited import read_delimited
from rollmesh.taskset.data.json_rows import read_json
from rollmesh.taskset.data.rows import Columns, Row, refuse_unused
from rollmesh.taskset.data.tasks import SCORINGS, Question

__all__ = ["data"]


@taskset
def data(
    split: str,
    source: str,
    prompt_column: str = "prompt",
    answer_column: str = "answer",
    id_column: str | None = None,
    system_prompt_column: str | None = None,
    system_prompt: str | None = None,
    answer_after: str | None = None,
    scoring: Literal["exact", "boxed", "numeric", "math", "judge"] = "exact",
    tolerance: Annotated[Decimal, pydantic.Field(ge=0)] | None = None,
    decimal_mark: Literal[".", ","] | None = None,
    hf_config: str | None = None,
    hf_split: str | None = None,
) -> Iterator[Question]:
    """Prompts and answers from JSON Lines, JSON, CSV, TSV, Parquet or a Hugging Face dataset."""
    if scoring != "numeric":
        refuse_unused("taskset.scoring=numeric", tolerance=tolerance, decimal_mark=decimal_mark)
    main = {"prompt": prompt_column, "answer": answer_column}
    columns = Columns(main, id=id_column, system_prompt=system_prompt_column)
    if source.startswith("hf:"):
        rows = read_dataset(source, columns, hf_config, hf_split, split)
    else:
        refuse_unused("a Hugging Face dataset", hf_config=hf_config, hf_split=hf_split)
        rows = _read_file(Path(source), columns)
    builder = TaskBuilder(SCORINGS[scoring], system_prompt, answer_after, tolerance, decimal_mark)
    return builder.tasks(source, rows)


def _read_file(path: Path, columns: Columns) -> Iterator[Row]:
    match path.suffix.lower():
        case ".csv" | ".tsv":
            return read_delimited(path, columns)
        case ".json" | ".jsonl" | ".ndjson":
            return read_json(path, columns)
        case ".parquet":
            return read_parquet(path, columns)
        case other:
            raise InputError(f"{path}: {unknown('file type', other, DATA_SUFFIXES)}")
