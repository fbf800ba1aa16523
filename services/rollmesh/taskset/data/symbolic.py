"""Comparing mathematics through math-verify."""

import functools
import logging
import re
import threading
from collections.abc import Iterable
from decimal import Decimal
from fractions import Fraction
from types import ModuleType
from typing import Any

from rollmesh.core.answers import last_boxed, parse_number
from rollmesh.core.errors import InputError, require

# math-verify's patterns are not linear, so it is never shown more than this.
MAX_CHARS = 2000
STEP_SECONDS = 5
_DECIMAL_PLACES = 6
_SCIENTIFIC = re.compile(r"(-?\d+(?:\.\d+)?)[eE]\+?(-?\d+)")
_SMALL_INTEGER = re.compile(r"-?[0-9]{1,100}")


def check(answer: str) -> None:
    _math_verify()
    if _SMALL_INTEGER.fullmatch(answer):  # most answers are, and parsing takes milliseconds
        return
    # What it cannot parse, it hands back as text.
    if len(answer) > MAX_CHARS or all(isinstance(form, str) for form in _parse_answer(answer)):
        raise InputError(
            f"math-verify cannot parse the answer {answer!r:.80}. Write it as LaTeX of up to "
            f"{MAX_CHARS:,} characters, or choose another taskset.scoring."
        )


def matches(reply: str, answers: Iterable[str]) -> bool:
    """Its deadlines are signals, so this must run on the main thread."""
    # Left to itself, it joins every box into one set, and a corrected answer would be wrong.
    boxed = last_boxed(reply)
    if boxed is not None and len(boxed) > MAX_CHARS:
        return False
    text = reply[-MAX_CHARS:] if boxed is None else _in_box(boxed)
    given = _math_verify().parse(text, parsing_timeout=STEP_SECONDS)
    verify = functools.partial(_math_verify().verify, timeout_seconds=STEP_SECONDS)
    return any(
        verify(_parse_answer(answer), given, float_rounding=_decimal_places(answer))
        for answer in answers
    )


@functools.cache
def _math_verify() -> ModuleType:
    # It warns of each deadline, with the whole text, and of parsing without one.
    logging.getLogger("math_verify").setLevel(logging.ERROR)
    return require("math_verify", "math")


@functools.lru_cache(maxsize=4096)
def _parse_answer(answer: str) -> list[Any]:
    seconds = STEP_SECONDS if threading.current_thread() is threading.main_thread() else None
    forms: list[Any] = _math_verify().parse(_in_box(answer), parsing_timeout=seconds)
    return forms


def _in_box(latex: str) -> str:
    if scientific := _SCIENTIFIC.fullmatch(latex):  # as LaTeX, 1e-7 is e minus 7
        latex = rf"{scientific[1]} \times 10^{{{scientific[2]}}}"
    return rf"\boxed{{{latex}}}"


def _decimal_places(answer: str) -> int:
    """It rounds decimals to compare them, which would make every small number equal to 0."""
    try:
        number = parse_number(answer)
    except InputError:
        number = Fraction(0)
    magnitude = (Decimal(number.numerator) / number.denominator).adjusted()
    return _DECIMAL_PLACES + max(0, -magnitude - 1)
