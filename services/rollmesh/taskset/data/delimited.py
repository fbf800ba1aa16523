"""Rows of CSV and TSV files."""

import csv
import itertools
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from rollmesh.core.errors import InputError
from rollmesh.taskset.data.rows import MAX_CELL_CHARS, Columns, Row, read_lines

SEPARATORS = ",;\t|"
MAX_HEADER_LINE = 100
_MAX_HEADER_CHARS = 1 << 16
_EXCEL_SEPARATOR = re.compile(r'"?sep=([^"\n])"?\W*', re.IGNORECASE)
_MARKDOWN_RULE = re.compile(r"\s*(?::?-{3,}:?\s*)?")
_MESSAGES = re.compile(r"""\s*\[\s*\{\s*["'](?:role|content)["']\s*:""")


@dataclass(frozen=True)
class _Header:
    line: int
    separator: str
    names: list[str]
    spaced: bool
    """Whether a space follows each separator, as people type it."""


def read_delimited(path: Path, columns: Columns) -> Iterator[Row]:
    # The limit is the whole process's, so it is only ever raised.
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_CHARS))
    header = _find_header(path, columns)
    if header is None:
        return
    records = _records(path, header)
    place, names = next(records)
    positions = {role: names.index(name) for role, name in columns.locate(names, place).items()}
    for place, cells in records:
        if len(cells) > len(names):
            raise InputError(
                f"{place}: This row has {len(cells)} cells, but the header has {len(names)}. "
                f"Put double quotes around a cell that holds {header.separator!r}."
            )
        # Files that were joined end to end repeat their header.
        if cells == names or (header.separator == "|" and _is_rule(cells)):
            continue
        cells += [""] * (len(names) - len(cells))
        picked = {role: cells[position] for role, position in positions.items()}
        prompt = _prompt(picked["prompt"], place)
        yield Row(place, {**picked, "prompt": prompt}, decimal_comma_likely=header.separator == ";")


def _find_header(path: Path, columns: Columns) -> _Header | None:
    """The first line that names the columns, or else the likeliest, for the message."""
    separators = SEPARATORS
    candidates: list[_Header] = []
    lines = itertools.islice(read_lines(path, MAX_CELL_CHARS), MAX_HEADER_LINE)
    for number, line in enumerate(lines, 1):
        if number == 1 and (declared := _EXCEL_SEPARATOR.fullmatch(line)):
            separators = declared[1]
            continue
        line = line[:_MAX_HEADER_CHARS]
        for separator in separators:
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
            names = [cell for cell in cells if cell.strip()]
            candidate = _Header(number, separator, names, spaced=f"{separator} " in line)
            if columns.recognized(names) == 2:
                _refuse_rows_above(path, candidate, candidates)
                return candidate
            if names and not line.startswith(("# ", '"# ')):
                candidates.append(candidate)
    return max(
        candidates, key=lambda c: (len(c.names) > 1, columns.recognized(c.names)), default=None
    )


def _refuse_rows_above(path: Path, header: _Header, above: list[_Header]) -> None:
    """Sorting a sheet can move its header down, and the rows above it are no title."""
    for line in above:
        if line.separator == header.separator and len(line.names) == len(header.names):
            raise InputError(
                f"{path}:{line.line}: This could be a title or a row, since the header is on line "
                f"{header.line}. Delete it, or move it below the header."
            )


def _records(path: Path, header: _Header) -> Iterator[tuple[str, list[str]]]:
    """Each record's place and cells, less the blank cells at its end and the blank records."""
    lines = itertools.islice(read_lines(path, MAX_CELL_CHARS), header.line - 1, None)
    reader = csv.reader(
        lines, delimiter=header.separator, skipinitialspace=header.spaced, strict=True
    )
    place = f"{path}:{header.line}"
    try:
        for cells in reader:
            while cells and not cells[-1].strip():
                cells.pop()
            if cells:
                yield place, cells
            place = f"{path}:{header.line + reader.line_num}"
    except csv.Error as error:
        raise InputError(
            f"{place}: A quote in this row is not closed, or not at the end of its cell ({error}). "
            'Put the whole cell in double quotes, and write each " inside it as "".'
        ) from None


def _is_rule(cells: list[str]) -> bool:
    return all(map(_MARKDOWN_RULE.fullmatch, cells))


def _prompt(cell: str, place: str) -> object:
    if not _MESSAGES.match(cell):
        return cell
    try:
        return json.loads(cell, strict=False)
    except (ValueError, RecursionError):
        raise InputError(
            f"{place}: The prompt looks like a list of messages, but is not valid JSON. "
            "Write it as JSON, or save the file as JSON Lines."
        ) from None
