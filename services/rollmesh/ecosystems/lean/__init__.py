"""The taskset that makes a task of each Lean 4 theorem in a data file or a dataset."""

import itertools
from collections.abc import Iterator
from typing import Annotated

import pydantic

import rollmesh as rm
from rollmesh.core.errors import InputError
from rollmesh.ecosystems.lean.rows import TheoremColumns, theorems
from rollmesh.ecosystems.lean.task import Prove
from rollmesh.taskset.data.source import read_source

__all__ = ["lean"]

ROWS_CHECKED_AHEAD = 10_000


@rm.taskset
def lean(
    split: str,
    source: str,
    statement_column: str | None = None,
    name_column: str | None = None,
    header_column: str | None = None,
    imports_column: str | None = None,
    proof_column: str | None = None,
    imports: str = "Mathlib",
    normalize_imports: bool = False,
    image: str | None = None,
    project: str | None = None,
    seconds: Annotated[float, pydantic.Field(gt=0, le=86_400)] = 300,
    hf_config: str | None = None,
    hf_split: str | None = None,
) -> Iterator[Prove]:
    """Prove theorems in Lean 4. The kernel checks each proof, in a sandbox where it never ran."""
    columns = TheoremColumns(
        statement_column,
        name=name_column,
        header=header_column,
        imports=imports_column,
        proof=proof_column,
    )
    rows = read_source(source, columns, hf_config, hf_split, split)
    found = theorems(rows, imports, normalize_imports)
    # So that most files are refused before the first model call.
    if not (ahead := list(itertools.islice(found, ROWS_CHECKED_AHEAD))):
        raise InputError(f"{source} has no statement. Give it at least one theorem.")
    for id, theorem in itertools.chain(ahead, found):
        yield Prove.of(theorem, id=id, image=image, project=project, seconds=seconds)
