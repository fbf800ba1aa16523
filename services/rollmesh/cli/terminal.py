"""Putting other people's text on a terminal."""

import re

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def harmless(text: str) -> str:
    """With control characters spelled out, so that a reply cannot move the cursor or worse."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)
