"""Choosing the reader for a taskset's `source`."""

from collections.abc import Iterator
from pathlib import Path

from rollmesh.core.errors import InputError, unknown
from rollmesh.core.taskset import DATA_SUFFIXES
from rollmesh.taskset.data.arrow import read_dataset, read_parquet
from rollmesh.taskset.data.delimited import read_delimited
from rollmesh.taskset.data.json_rows import read_json
from rollmesh.taskset.data.rows import Columns, Row, refuse_unused


def read_source(
    source: str, columns: Columns, hf_config: str | None, hf_split: str | None, split: str
) -> Iterator[Row]:
    if source.startswith("hf:"):
        return read_dataset(source, columns, hf_config, hf_split, split)
    refuse_unused("a Hugging Face dataset", hf_config=hf_config, hf_split=hf_split)
    return _read_file(Path(source), columns)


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
