"""Rows as a Parquet file, whose columns have the same types for every run."""

from collections.abc import Iterable
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from rollmesh.cli.export.rows import Row, to_json

ROW_GROUP_BYTES = 32 << 20
ROW_GROUP_ROWS = 2000

_TEXT, _FLAG, _REAL = pa.string(), pa.bool_(), pa.float64()
_INDEX, _VERSION = pa.int32(), pa.int64()  # signed, since torch and Spark have little else
_RANGE = {"start": _INDEX, "end": _INDEX}
_JSON_TEXT = ("task", "traces", "earlier")

_SAMPLING = {
    "temperature": _REAL,
    "top_p": _REAL,
    "top_k": pa.int64(),
    "min_p": _REAL,
    "presence_penalty": _REAL,
    "frequency_penalty": _REAL,
    "repetition_penalty": _REAL,
    "max_tokens": pa.int64(),
    "reasoning_effort": _TEXT,
}
_SAMPLED_SPAN = _RANGE | {
    "policy_version": _VERSION,
    "server_label": _TEXT,
    "logprob_kind": _TEXT,
    "sampling": pa.struct(_SAMPLING),
}
_IMAGE = _RANGE | dict.fromkeys(["media_type", "sha256", "url", "path"], _TEXT)
_COMMON = {
    **dict.fromkeys(["run", "group", "episode", "mix_name", "task_key", "stop_reason"], _TEXT),
    "reward": _REAL,
    "policy_version": _VERSION,
    "no_variance": _FLAG,
    "incomplete": _FLAG,
}
_SAMPLE = _COMMON | {
    "trace": _INDEX,
    "seat": _TEXT,
    "advantage": _REAL,
    "trace_trainable_tokens": _INDEX,
    "truncated": _FLAG,
    "replayed": _FLAG,
    "token_ids": pa.list_(_INDEX),
    "mask": pa.list_(_FLAG),
    "is_content": pa.list_(_FLAG),
    "logprobs": pa.list_(pa.float32()),
    "policy_versions": pa.list_(_VERSION),
    "temperatures": pa.list_(pa.float32()),
    "kept": pa.struct({"sizes": pa.list_(_INDEX), "token_ids": pa.list_(_INDEX)}),
    "spans": pa.list_(pa.struct(_RANGE | {"role": _TEXT, "node": _INDEX})),
    "sampled_spans": pa.list_(pa.struct(_SAMPLED_SPAN)),
    "images": pa.list_(pa.struct(_IMAGE | {"data": pa.binary()})),
    "routed_experts": pa.struct({"dtype": _TEXT, "shape": pa.list_(_INDEX), "data": pa.binary()}),
}
_PHASES = ["queued", "setup", "agent", "model", "finalize", "scoring"]
_EPISODE = _COMMON | {
    "stale": _FLAG,
    "status": _TEXT,
    "failure": pa.struct(dict.fromkeys(["phase", "kind", "message"], _TEXT)),
    "attempts": _INDEX,
    "timing": pa.struct(dict.fromkeys(_PHASES, _REAL)),
    **dict.fromkeys(_JSON_TEXT, _TEXT),
}
SCHEMAS = {"samples": pa.schema(_SAMPLE), "episodes": pa.schema(_EPISODE)}


def write(rows: Iterable[Row], schema: pa.Schema, file: BinaryIO) -> None:
    """Holds one row group at a time, and that in Arrow's compact form."""
    with pq.ParquetWriter(file, schema, compression="zstd") as writer:
        group, size = [], 0
        for row in rows:
            texts = {name: to_json(row[name]) for name in _JSON_TEXT if name in row}
            group.append(pa.RecordBatch.from_pylist([row | texts], schema))
            size += group[-1].get_total_buffer_size()
            if size >= ROW_GROUP_BYTES or len(group) == ROW_GROUP_ROWS:
                writer.write_table(pa.Table.from_batches(group))
                group, size = [], 0
        if group:
            writer.write_table(pa.Table.from_batches(group))
