"""Making tasks of rows, and refusing the rows that would be scored wrongly."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from typing import Any

from rollmesh.core.errors import InputError
from rollmesh.core.packing import MAX_KEY_CHARS
from rollmesh.grading import parse_number
from rollmesh.taskset.data import cells
from rollmesh.taskset.data.rows import Row
from rollmesh.taskset.data.tasks import NumericQuestion, Question

CHARS_CHECKED_AHEAD = 64 << 20
_SWAP_MARKS = str.maketrans(".,", ",.")

Fields = dict[str, Any]


@dataclass(frozen=True)
class TaskBuilder:
    cls: type[Question]
    system_prompt: str | None
    answer_after: str | None
    tolerance: Decimal | None
    decimal_mark: str | None

    def tasks(self, source: str, rows: Iterable[Row]) -> Iterator[Question]:
        """Checks rows ahead, so that most files are refused before the first model call."""
        checked = self._checked(rows)
        ahead, chars = [], 0
        for fields in itertools.islice(checked, self.cls.rows_checked_ahead):
            ahead.append(fields)
            chars += sum(len(str(value)) for value in fields.values())
            if chars > CHARS_CHECKED_AHEAD:
                break
        if not ahead:
            raise InputError(f"{source} has no rows. Give it at least one prompt and answer.")
        extra: Fields = {} if self.tolerance is None else {"tolerance": self.tolerance}
        for fields in itertools.chain(ahead, checked):
            yield self.cls(**fields, **extra)

    def _checked(self, rows: Iterable[Row]) -> Iterator[Fields]:
        place_of_id: dict[str, str] = {}
        for row in rows:
            try:
                fields = self._fields(row)
            except InputError as error:
                raise InputError(f"{row.place}: {error}") from None
            if id := fields["id"]:
                if id in place_of_id:
                    raise InputError(
                        f"{row.place}: The id {id!r:.80} is also at {place_of_id[id]}. "
                        "Make ids unique, or go without them: --set taskset.id_column="
                    )
                place_of_id[id] = row.place
            yield fields

    def _fields(self, row: Row) -> Fields:
        prompt = cells.prompt(row.cells["prompt"])
        items = cells.alternatives(row.cells["answer"])
        answers = [answer for item in items for answer in self._answers(item, row)]
        id = cells.text(row.cells.get("id"), "id").strip()
        if len(id) > MAX_KEY_CHARS:
            raise InputError(f"An id may have {MAX_KEY_CHARS} characters. Shorten it.")
        return {
            "id": id or None,
            "prompt": prompt,
            "system_prompt": self._system_prompt(row, prompt),
            "answer": answers[0] if len(answers) == 1 else answers,
        }

    def _system_prompt(self, row: Row, prompt: str | list[dict[str, Any]]) -> str | None:
        own = cells.text(row.cells.get("system_prompt"), "system_prompt")
        given = {
            "taskset.system_prompt": bool(self.system_prompt),
            "its column (which --set taskset.system_prompt_column= ignores)": bool(own.strip()),
            "its first message": isinstance(prompt, list) and prompt[0]["role"] == "system",
        }
        if sum(given.values()) > 1:
            origins = " and from ".join(itertools.compress(given, given.values()))
            raise InputError(f"This row gets a system prompt from {origins}. Keep one.")
        return own if own.strip() else self.system_prompt or None

    def _answers(self, item: object, row: Row) -> list[str]:
        answers = [self._after_marker(text).strip() for text in cells.spellings(item)]
        # Only text follows a locale: a number in JSON or Parquet always has a point.
        if self.cls is NumericQuestion and isinstance(item, str):
            answers = [self._with_decimal_point(text, row) for text in answers]
        for answer in answers:
            self.cls.check(answer)
        return answers

    def _after_marker(self, text: str) -> str:
        if not self.answer_after:
            return text
        if self.answer_after not in text:
            raise InputError(
                f"The answer {text!r:.80} lacks {self.answer_after!r}. "
                "Add it, or leave out taskset.answer_after."
            )
        return text.rpartition(self.answer_after)[2]

    def _with_decimal_point(self, text: str, row: Row) -> str:
        if self.decimal_mark is not None:
            return text.translate(_SWAP_MARKS) if self.decimal_mark == "," else text
        if "," not in text and not row.decimal_comma_likely:
            return text
        with_point, with_comma = _number(text), _number(text.translate(_SWAP_MARKS))
        if with_comma not in (None, with_point) and (
            with_point is None or row.decimal_comma_likely
        ):
            raise InputError(
                f"The answer {text!r:.80} is ambiguous. Say which mark comes before decimals: "
                "--set taskset.decimal_mark=',' or --set taskset.decimal_mark='.'"
            )
        return text


def _number(text: str) -> Fraction | None:
    try:
        return parse_number(text)
    except InputError:
        return None
