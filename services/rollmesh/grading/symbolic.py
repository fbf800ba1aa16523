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

from rollmesh import v1 as pb
from rollmesh.core.errors import Failed, InputError, require
from rollmesh.grading.answers import last_boxed, parse_number, unboxed

# math-verify's patterns are not linear, so it is never shown more than this.
MAX_CHARS = 2000
STEP_SECONDS = 5
_DECIMAL_PLACES = 6
_SCIENTIFIC = re.compile(r"(-?\d+(?:\.\d+)?)[eE]\+?(-?\d+)")
_SMALL_INTEGER = re.compile(r"-?[0-9]{1,100}")


def check_math(answer: str) -> None:
    """Refuses an answer that no reply could match."""
    _math_verify()
    answer = unboxed(answer)
    if _SMALL_INTEGER.fullmatch(answer):  # most answers are, and parsing takes milliseconds
        return
    # What it cannot parse, it hands back as text.
    if len(answer) > MAX_CHARS or all(isinstance(form, str) for form in _parse_answer(answer)):
        raise InputError(
            f"math-verify cannot parse the answer {answer!r:.80}. Write it as LaTeX of up to "
            f"{MAX_CHARS:,} characters."
        )


def same_math(reply: str, answer: str | Iterable[str]) -> bool:
    """Whether the reply's last box, or else its end, equals the answer or one of several."""
    if threading.current_thread() is not threading.main_thread():  # its deadlines are signals
        raise Failed(pb.FAILURE_KIND_TASK, "Call same_math from a `def` reward, not `async def`.")
    answers = list(map(unboxed, [answer] if isinstance(answer, str) else answer))
    for each in answers or [""]:
        check_math(each)
    # Left to itself, it joins every box into one set, and a corrected answer would be wrong.
    boxed = last_boxed(reply)
    if boxed is not None and len(boxed) > MAX_CHARS:
        return False
    text = reply[-MAX_CHARS:] if boxed is None else _in_box(boxed)
    given = _math_verify().parse(text, parsing_timeout=STEP_SECONDS)
    verify = functools.partial(_math_verify().verify, timeout_seconds=STEP_SECONDS)
    return any(
        verify(_parse_answer(each), given, float_rounding=_decimal_places(each)) for each in answers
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
