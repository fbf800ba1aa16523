"""Rows of Parquet files and Hugging Face datasets, whose columns have Arrow's types."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from rollmesh.core.errors import InputError, require, unknown
from rollmesh.taskset.data.rows import Columns, Row

_BATCH_ROWS = 256
_USUAL_SPLITS = {"eval": ("test", "validation"), "train": ("train",)}


def read_parquet(path: Path, columns: Columns) -> Iterator[Row]:
    pyarrow, parquet = require("pyarrow", "data"), require("pyarrow.parquet", "data")
    try:
        with parquet.ParquetFile(path) as file:
            schema = file.schema_arrow
            located = columns.locate(schema.names, str(path))
            answer_of = _answer_reader(schema.field(located["answer"]).type)
            batches = file.iter_batches(_BATCH_ROWS, columns=sorted(set(located.values())))
            records = (record for batch in batches for record in batch.to_pylist())
            yield from _rows(str(path), records, located, answer_of)
    except (OSError, pyarrow.ArrowException) as error:
        raise InputError(f"Cannot read {path} as Parquet: {error}") from None


def read_dataset(
    source: str, columns: Columns, config: str | None, hf_split: str | None, split: str
) -> Iterator[Row]:
    datasets = require("datasets", "data")
    try:
        # Downloaded, not streamed: a connection would not last as long as a run does.
        splits = datasets.load_dataset(source.removeprefix("hf:"), config)
    except Exception as error:  # its loaders raise every kind
        hint = " Name one: --set taskset.hf_config=NAME" if "config" in str(error).lower() else ""
        raise InputError(f"Cannot load {source}: {error!s:.2000}{hint}") from None
    name = _choose_split(source, [str(name) for name in splits], hf_split, split)
    dataset, place = splits[name], f"{source}, split {name}"
    located = columns.locate(dataset.column_names, place)
    feature = dataset.features[located["answer"]]
    if isinstance(feature, datasets.ClassLabel):
        # The number is only how a label is stored, and -1 is a label that is withheld.
        answer_of: Callable[[Any], object] = dict(enumerate(feature.names)).get
    else:
        answer_of = _answer_reader(dataset.features.arrow_schema.field(located["answer"]).type)
    records = iter(dataset.select_columns(sorted(set(located.values()))))
    yield from _rows(place, records, located, answer_of)


def _choose_split(source: str, names: Sequence[str], hf_split: str | None, split: str) -> str:
    if hf_split is not None:
        if hf_split not in names:
            raise InputError(f"{source}: {unknown('split', hf_split, names)}")
        return hf_split
    usual = [name for name in _USUAL_SPLITS[split] if name in names]
    if not usual and len(names) != 1:
        raise InputError(
            f"{source} has no split {' or '.join(map(repr, _USUAL_SPLITS[split]))}. "
            f"Found: {', '.join(names)}. Name the one to use: --set taskset.hf_split=NAME"
        )
    return (usual or names)[0]


def _rows(
    place: str,
    records: Iterator[Mapping[str, Any]],
    located: Mapping[str, str],
    answer_of: Callable[[Any], object],
) -> Iterator[Row]:
    for number, record in enumerate(records, 1):
        cells = {role: record[name] for role, name in located.items()}
        yield Row(f"{place}, row {number}", cells | {"answer": answer_of(cells["answer"])})


def _answer_reader(arrow_type: Any) -> Callable[[Any], object]:
    """A 32-bit 0.1 arrives as 0.10000000149011612, which nobody would answer."""
    import numpy

    item_type = str(getattr(arrow_type, "value_type", arrow_type))
    narrow = {"float": numpy.float32, "halffloat": numpy.float16}.get(item_type)

    def as_written(value: Any) -> object:
        if narrow is None or value is None:
            return value
        if isinstance(value, list):
            return [as_written(item) for item in value]
        return float(str(narrow(value)))

    return as_written
