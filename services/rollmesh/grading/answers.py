"""Finding the answer in a reply. Any text is safe: nothing here takes more than linear time."""

import re
from collections import deque
from decimal import Decimal
from fractions import Fraction

from rollmesh.core.errors import InputError

MAX_NUMBER_CHARS = 10_000
MAX_EXPONENT = 10_000

_BOX = re.compile(r"\\boxed\s*\{")
_BRACE_OR_ESCAPE = re.compile(r"\\.|[{}]")

_CURRENCY = r"(?:\\?\$|[¢£¤¥\u20a0-\u20c0])"
# What typography and LaTeX write, and how it is typed.
_SPELLINGS = [
    (re.compile(written), typed)
    for written, typed in (
        (r"[\u2212\u2013\uff0d]", "-"),
        (r"\{,\}|,\\!|\uff0c", ","),
        (r"\uff0e", "."),
        (r"[\u2044\uff0f]", "/"),
        (r"\\[, ]|[\u00a0\u2009\u202f]", " "),
        (r"\u2019", "'"),
        (r"(\\[dt]?frac) ?(\d)(\d)", r"\1{\2}{\3}"),
        (r"(?<=\d)(?=\\[dt]?frac)", " "),
        (r"\\[dt]?frac\{(-?[\d.,]+)\}\{(-?[\d.,]+)\}", r"\1/\2"),
        (r"(?<=\d) ?(?:\\times|\\cdot|[x*\u00d7]) ?10\^\{?([-+]?\d+)\}?", r"e\1"),
        (r"\\[A-Za-z]+(?=-)", " "),
        (r"([={$(] ?-) ", r"\1"),
    )
]
# Looser than a number, so that the end of 3,5 or 1.2.3 is never taken for a number of its own.
_DIGITS = r"""
    (?: [1-9]\d{0,2} (?:[ ]\d{3}(?!\d))+ | \d+ | (?<![\dA-Za-z.)]) \.\d+ )
    (?: [.,':]\d+ )* (?: [eE][-+]?\d+ )?
"""
_NUMERAL = re.compile(
    rf"""
    (?<=[A-Za-z}}]) [_^] \{{? -? \d+                        # cm^2 and x_1 hold no number
    | (?P<operator> \}}\{{ | \\sqrt\{{ | [/^√] )?
      (?: (?<![\dA-Za-z)%-]) (?P<sign>[-+]) {_CURRENCY}? )?  # 10-5 and top-5 hold no sign
      (?: (?P<whole>\d+) [ ] (?=[1-9]\d*/\d) )?
      (?P<numerator>{_DIGITS})
      (?: [ ]?/[ ]? (?P<denominator>-?{_DIGITS}) )?
      (?P<continued> (?: [/^] \{{? -? {_DIGITS} | [⁰¹²³⁴-⁹⁻¼-¾⅐-⅞] )* )
    """,
    re.VERBOSE,
)
_DECIMAL = re.compile(
    r"""
    -? (?: \d*
         | (?!0)\d{1,3} (?P<separator>[,' ]) \d{3} (?: (?P=separator) \d{3} )*
         | [1-9]\d? (?:,\d\d)+ ,\d{3} )  # lakhs and crores
    (?: \.\d+ )? (?: [eE] (?P<exponent>[-+]?\d+) )?
    """,
    re.VERBOSE,
)
_UNITS = re.compile(rf"\A{_CURRENCY} ?| ?(?:{_CURRENCY}|\\?%)\Z")


def last_boxed(text: str) -> str | None:
    r"""What the last \boxed{...} holds. None if there is none, or if it is never closed."""
    box = deque(_BOX.finditer(text), maxlen=1)
    if not box:
        return None
    start, depth = box[0].end(), 1
    for token in _BRACE_OR_ESCAPE.finditer(text, start):
        depth += (token[0] == "{") - (token[0] == "}")
        if depth == 0:
            return text[start : token.start()].strip()
    return None


def unboxed(answer: str) -> str:
    """Datasets often give a worked solution, with the answer in a box."""
    boxed = last_boxed(answer)
    return answer.strip() if boxed is None else boxed


def last_number(text: str) -> Fraction | None:
    """The exact value of the last number. None if there is none, or it has no one reading."""
    numerals = _NUMERAL.finditer(_as_typed(text))
    last = deque((numeral for numeral in numerals if numeral["numerator"]), maxlen=1)
    try:
        return _value(last[0]) if last else None
    except InputError:
        return None


def parse_number(text: str) -> Fraction:
    """The exact value of a text that is one number, with or without a currency or percent sign."""
    bare = _UNITS.sub("", _as_typed(text.strip()))
    numeral = _NUMERAL.match(bare)
    if not numeral or numeral.end() < len(bare):
        raise InputError(f"{text!r:.80} is not a number.")
    return _value(numeral)


def _as_typed(text: str) -> str:
    for written, typed in _SPELLINGS:
        text = written.sub(typed, text)
    return text


def _value(numeral: re.Match[str]) -> Fraction:
    if len(numeral[0]) > MAX_NUMBER_CHARS:
        raise InputError(f"A number may have {MAX_NUMBER_CHARS:,} characters.")
    denominator = _decimal(numeral["denominator"] or "1")
    if numeral["operator"] or numeral["continued"] or not denominator:
        raise InputError(f"{numeral[0]!r:.80} is not a number.")
    value = _decimal(numeral["whole"] or "0") + _decimal(numeral["numerator"]) / denominator
    return -value if numeral["sign"] == "-" else value


def _decimal(digits: str) -> Fraction:
    decimal = _DECIMAL.fullmatch(digits)
    if not decimal:
        raise InputError(f"{digits!r:.80} has no one reading as a number.")
    if abs(Decimal(decimal["exponent"] or 0)) > MAX_EXPONENT:
        raise InputError(f"{digits!r:.80} has an exponent past {MAX_EXPONENT:,}.")
    return Fraction(Decimal(re.sub("[,' ]", "", digits)))
