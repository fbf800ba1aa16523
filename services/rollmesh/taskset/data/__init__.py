"""The built-in taskset that makes a task of each row of a data file."""

from collections.abc import Iterator
from decimal import Decimal
from typing import Annotated, Literal

import pydantic

from rollmesh.core.taskset import taskset
from rollmesh.taskset.data.builder import TaskBuilder
from rollmesh.taskset.data.rows import Columns, refuse_unused
from rollmesh.taskset.data.source import read_source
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
    rows = read_source(source, columns, hf_config, hf_split, split)
    builder = TaskBuilder(SCORINGS[scoring], system_prompt, answer_after, tolerance, decimal_mark)
    return builder.tasks(source, rows)
