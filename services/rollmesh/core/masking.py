"""Keeping secrets out of what commands print, wherever the chunks of it end."""

import re
from collections.abc import Mapping

# A shorter value, such as a port or `true`, turns up in output that has nothing to do with it.
MIN_SECRET_BYTES = 8


class Mask:
    """For one stream."""

    def __init__(self, secrets: Mapping[str, str]) -> None:
        encoded = ((value.encode(), f"${{{key}}}".encode()) for key, value in secrets.items())
        self._names = {value: name for value, name in encoded if len(value) >= MIN_SECRET_BYTES}
        self._held = b""

    def apply(self, data: bytes, *, is_last: bool) -> bytes:
        """It holds back an end that may be the start of a secret."""
        if not self._names:
            return data
        data, shown, at = self._held + data, [], 0
        longest_first = sorted(self._names, key=len, reverse=True)
        open_ends = [] if is_last else self._open_ends(data)
        for match in re.finditer(b"|".join(map(re.escape, longest_first)), data):
            if any(at <= start <= match.start() for start in open_ends):
                break
            shown += [data[at : match.start()], self._names[match[0]]]
            at = match.end()
        cut = min((start for start in open_ends if start >= at), default=len(data))
        self._held = data[cut:]
        return b"".join([*shown, data[at:cut]])

    def _open_ends(self, data: bytes) -> list[int]:
        return [
            start
            for secret in self._names
            for start in range(max(len(data) - len(secret) + 1, 0), len(data))
            if data[start] == secret[0] and secret.startswith(data[start:])
        ]
