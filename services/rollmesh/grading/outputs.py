"""Comparing what a program printed with what it should have."""

import math
import re
from decimal import Decimal

from rollmesh.core.errors import InputError

_NUMBER = re.compile(r"[-+]?(?:\d{1,400}(?:\.\d{0,400})?|\.\d{1,400})(?:[eE][-+]?\d{1,3})?", re.A)


def same_output(given: str, expected: str, *, tolerance: float | None = None) -> bool:
    """Line endings, blanks at the end of a line, and empty lines at the end do not matter.

    With `tolerance`, nor does the spacing within a line, and a number may be off by that much:
    absolutely, or relatively unless a whole number is expected.
    """
    if tolerance is not None and not 0 <= tolerance < math.inf:
        raise InputError(f"A tolerance must be a finite number of 0 or more, not {tolerance}.")
    lines, wanted = _lines(given), _lines(expected)
    if tolerance is None or len(lines) != len(wanted):
        return lines == wanted
    slack = Decimal(str(tolerance))
    return all(_same_line(*pair, slack) for pair in zip(lines, wanted, strict=True))


def _lines(text: str) -> list[str]:
    return [line.rstrip(" \t\r") for line in text.rstrip(" \t\r\n").split("\n")]


def _same_line(line: str, expected: str, slack: Decimal) -> bool:
    words, wanted = line.split(), expected.split()
    return len(words) == len(wanted) and all(
        _same_word(*pair, slack) for pair in zip(words, wanted, strict=True)
    )


def _same_word(word: str, expected: str, slack: Decimal) -> bool:
    if word == expected or not (_NUMBER.fullmatch(word) and _NUMBER.fullmatch(expected)):
        return word == expected
    scale = 1 if expected.lstrip("+-").isdigit() else max(Decimal(1), abs(Decimal(expected)))
    return abs(Decimal(word) - Decimal(expected)) <= slack * scale
