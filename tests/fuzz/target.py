"""What a fuzz target is, and what targets share."""

import asyncio
import functools
import itertools
import json
import random
import re
import tempfile
import zlib
from collections.abc import Callable, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from rollmesh.guest import folders

_NESTING = re.compile(rb'"<(\d{1,4}) deep>"')


class Unusable(Exception):
    """The input is not in the form that the target builds its case from."""


@dataclass(frozen=True)
class Target:
    check: Callable[[bytes], None]
    """Any exception but Unusable is a finding."""
    seeds: Sequence[bytes]
    words: Sequence[str]
    """What the parser looks for, and mutations therefore insert."""
    is_json: bool


def target(seeds, words=()):
    """Seeds are all text or bytes, or else all JSON objects and lists."""
    is_json = isinstance(seeds[0], dict | list)
    texts = map(json.dumps, seeds) if is_json else seeds
    encoded = [text if isinstance(text, bytes) else text.encode() for text in texts]
    words = words.split() if isinstance(words, str) else words
    return lambda check: Target(check, encoded, words, is_json)


def as_json(data, kind=dict):
    try:
        value = json.loads(data)
    except (ValueError, RecursionError):
        raise Unusable from None
    if not isinstance(value, kind):
        raise Unusable
    return value


def as_text(data):
    return data.decode(errors="replace")


def with_nesting(data):
    """A corpus says "<900 deep>" for so many brackets, which the mutator could not load."""
    return _NESTING.sub(lambda found: b"[" * int(found[1]) + b"]" * int(found[1]), data)


def in_pieces(data):
    """The same input is always cut at the same places."""
    draw = random.Random(zlib.crc32(data))
    cuts = {draw.randint(0, len(data)) for _ in range(draw.choice([1, 3, 60]))}
    return [data[a:b] for a, b in itertools.pairwise(sorted({0, *cuts, len(data)}))]


def wait_for(coroutine):
    return _loop().run_until_complete(coroutine)


@contextmanager
def scratch_folder():
    folder = Path(tempfile.mkdtemp())
    try:
        yield folder
    finally:
        folders.remove(folder)


_loop = functools.cache(asyncio.new_event_loop)
