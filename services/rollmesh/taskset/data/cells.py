"""From what a cell holds to what a task's field takes."""

import datetime
import math
import re
import unicodedata
from decimal import Decimal
from typing import Any

from rollmesh.core.errors import InputError
from rollmesh.core.messages import message_from_dict, message_to_dict
from rollmesh.taskset.data.rows import MAX_CELL_CHARS, is_unicode

_WHOLE_FLOAT = re.compile(r"(-?\d+)\.0")
_INVISIBLE = str.maketrans({"\u00a0": " ", "\u202f": " ", "\u200b": None, "\ufeff": None})


def text(cell: object, role: str) -> str:
    """The cell as it was written. A missing value is empty."""
    match cell:
        case str():
            if len(cell) > MAX_CELL_CHARS:
                raise InputError(f"The {role} may have {MAX_CELL_CHARS:,} characters. Shorten it.")
            if not is_unicode(cell):
                raise InputError(f"The {role} holds half of a \\u surrogate pair. Delete it.")
            return cell
        case None:
            return ""
        case bool():
            return str(cell).lower()
        case float() if math.isnan(cell):
            return ""
        case Decimal():
            return f"{cell:f}"
        case int() | float() | datetime.date():
            return str(cell)
    raise InputError(
        f"The {role} must be text or a number, not {cell!r:.60}. "
        f"Change it, or use another column: --set taskset.{role}_column=NAME"
    )


def prompt(cell: object) -> str | list[dict[str, Any]]:
    if isinstance(cell, list) and cell:
        return [_message(item) for item in cell]
    written = "" if cell == [] else text(cell, "prompt")
    if not written.strip():
        raise InputError("The prompt is empty. Fill it in, or delete the row.")
    return written


def alternatives(cell: object) -> list[object]:
    """An empty list counts as one missing answer."""
    return (cell or [None]) if isinstance(cell, list) else [cell]


def spellings(item: object) -> list[str]:
    """The answer as it was written, and then as a reply would more likely spell it."""
    written = text(item, "answer")
    if "\b" in written or "\f" in written:
        raise InputError(
            f"The answer {written!r:.60} holds a control character. "
            r"In JSON, write \frac and \boxed as \\frac and \\boxed."
        )
    if isinstance(item, bool):
        return [written, written.title()]
    if isinstance(item, float) and (whole := _WHOLE_FLOAT.fullmatch(written)):
        return [written, whole[1]]
    looks_like = unicodedata.normalize("NFC", written).translate(_INVISIBLE)
    return [written] if looks_like.strip() == written.strip() else [written, looks_like]


def _message(item: Any) -> dict[str, Any]:
    try:
        message = message_from_dict(item)
    except InputError:
        raise
    except (AttributeError, KeyError, TypeError, ValueError, RecursionError):
        message = None
    if message is None or (item.get("content") is None and not message.tool_calls):
        raise InputError(
            'Each message of a prompt must be like {"role": "user", "content": "Hi"}, '
            f"not {item!r:.80}."
        )
    return message_to_dict(message)
