"""Theorems from rows, however their dataset splits a file into columns."""

import re
from collections.abc import Iterable, Iterator, Sequence

from rollmesh.core.errors import InputError
from rollmesh.core.packing import MAX_KEY_CHARS
from rollmesh.ecosystems.lean import source
from rollmesh.ecosystems.lean.source import Theorem
from rollmesh.taskset.data import cells
from rollmesh.taskset.data.rows import Columns, Row

_USUAL_NAMES = {"statement": ("formal_statement", "statement"), "proof": ("formal_proof", "proof")}


class TheoremColumns(Columns):
    """The readers look for two main columns, one of them a prompt. The statement is both."""

    def __init__(self, statement: str | None, **optional: str | None) -> None:
        self._named = {"statement": statement or None, **optional}
        super().__init__({"formal_statement": "formal_statement", "name": "name"})

    def recognized(self, names: Sequence[str]) -> int:
        return 2 * _has(names, self._column("statement", names) or "")

    def locate(self, names: Sequence[str], place: str) -> dict[str, str]:
        chosen = {role: self._column(role, names) for role in self._named}
        main = {"statement": chosen.pop("statement") or _USUAL_NAMES["statement"][0]}
        located = Columns(main, **chosen).locate(names, place)
        return located | {"prompt": located["statement"]}

    def _column(self, role: str, names: Sequence[str]) -> str | None:
        if self._named[role] is not None:
            return self._named[role]
        return next((usual for usual in _USUAL_NAMES.get(role, ()) if _has(names, usual)), None)


def _has(names: Sequence[str], wanted: str) -> bool:
    return bool(wanted and Columns({"any": wanted}).recognized(names))


def theorems(
    rows: Iterable[Row], usual_imports: str, normalize: bool
) -> Iterator[tuple[str | None, Theorem]]:
    """Each with its id. A row whose statement is blank, or only comments, is left out."""
    usual, place_of_id = _modules(usual_imports), dict[str, str]()
    for row in rows:
        try:
            if not (theorem := _theorem(row, usual, normalize)):
                continue
            id = cells.text(row.cells.get("name"), "name").strip()
            if len(id) > MAX_KEY_CHARS:
                raise InputError(f"A name may have {MAX_KEY_CHARS} characters. Shorten it.")
            if id in place_of_id:
                raise InputError(
                    f"The name {id!r:.80} is also at {place_of_id[id]}. "
                    "Make names unique, or go without them: --set taskset.name_column="
                )
        except InputError as error:
            raise InputError(f"{row.place}: {error}") from None
        if id:
            place_of_id[id] = row.place
        yield id or None, theorem


def _theorem(row: Row, usual_imports: list[str], normalize: bool) -> Theorem | None:
    statement, header, proof = (_code(row, role) for role in ("statement", "header", "proof"))
    own_imports, statement = source.split_imports(statement)
    if not source.without_comments(statement).strip():
        return None
    header_imports, header = source.split_imports(header)
    imports = [*_modules(row.cells.get("imports")), *header_imports, *own_imports] or usual_imports
    if normalize:
        imports = ["Mathlib" if each.startswith("Mathlib.") else each for each in imports]
    return Theorem.parse(list(dict.fromkeys(imports)), header, statement, proof)


def _code(row: Row, role: str) -> str:
    return cells.text(row.cells.get(role), role).replace("\r\n", "\n").lstrip("\ufeff")


def _modules(cell: object) -> list[str]:
    """From a list, from `import` lines, or from names with spaces or commas between them."""
    items = cell if isinstance(cell, list) else [cell]
    text = source.without_comments("\n".join(cells.text(item, "imports") for item in items))
    modules = [word for word in re.findall(r"""[^\s,;"'\[\]]+""", text) if word != "import"]
    for module in modules:
        if not re.fullmatch(source.NAME, module):
            raise InputError(f"{module!r:.80} is not a module. Write imports as in Mathlib.Tactic.")
    return modules
