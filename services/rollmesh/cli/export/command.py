"""Which rows go where."""

import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from rollmesh.cli.export import atif
from rollmesh.cli.export.episodes import episode_rows
from rollmesh.cli.export.files import ImageFolder, new_file, write_lines
from rollmesh.cli.export.rows import Row
from rollmesh.cli.export.samples import sample_rows
from rollmesh.cli.export.sft import sft_rows
from rollmesh.cli.stored import StoredRun
from rollmesh.core.errors import InputError, require


@dataclass(frozen=True)
class Options:
    format: str | None
    output: Path | None
    images: Path | None
    min_reward: float | None

    @property
    def is_parquet(self) -> bool:
        return bool(self.output and self.output.suffix == ".parquet")

    @property
    def rows(self) -> str:
        if self.format is None:
            return "samples" if self.is_parquet else "episodes"
        return str(self.format)


def export(stored: StoredRun, options: Options) -> None:
    _check(options)
    if options.output is None:
        write_lines(_rows(stored, options), sys.stdout.buffer)
        return
    if options.rows == "atif" and options.output.suffix != ".jsonl":
        atif.write_folder(stored, options.output, options.images)
        return
    with new_file(options.output) as file:
        if options.is_parquet:
            require("pyarrow", "data")
            from rollmesh.cli.export import parquet

            parquet.write(_rows(stored, options), parquet.SCHEMAS[options.rows], file)
        else:
            write_lines(_rows(stored, options), file)


def _check(options: Options) -> None:
    if options.is_parquet and options.rows not in ("samples", "episodes"):
        raise InputError(f"Parquet holds samples or episodes. Write {options.rows} to FILE.jsonl.")
    if options.output and options.output.suffix.lower() in (".csv", ".tsv", ".xlsx"):
        raise InputError("Rows are nested, so no table holds them. Use FILE.jsonl or FILE.parquet.")
    if options.images and options.rows not in ("samples", "atif"):
        raise InputError(f"--images is for samples and atif. Rows of {options.rows} hold theirs.")
    if options.min_reward is not None and options.rows != "sft":
        raise InputError("--min-reward is for --format sft.")
    if math.isnan(options.min_reward or 0):
        raise InputError("--min-reward must be a number.")


def _rows(stored: StoredRun, options: Options) -> Iterator[Row]:
    images = ImageFolder(options.images) if options.images else None
    match options.rows:
        case "samples":
            return sample_rows(stored, images)
        case "sft":
            return sft_rows(stored, options.min_reward)
        case "atif":
            return atif.trajectories(stored, images)
        case _:
            return episode_rows(stored)
