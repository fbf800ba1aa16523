"""What each bad value must lead to, as the files in `verdicts/` say it.

A line has a field, and then each outcome with the values that must have it. A field or a value
that is not listed fails the test, as does any other outcome.
"""

import os
import re
import zlib
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from tests.bad_input.mutants import ODD

FOLDER = Path(__file__).with_name("verdicts")
REWRITE = "ROLLMESH_TEST_REWRITE_VERDICTS"
MAX_MESSAGE_CHARS = 4000
FEW = 100
_UNTYPED = re.compile(r"unknown|internal|deadline_exceeded|unavailable|cancelled|crash|5\d\d")
_PYTHONS_OWN = re.compile(r"\b[A-Z]\w*(Error|Exception|Iteration)\b")


class Outcome(NamedTuple):
    verdict: str
    message: str | None = None
    """That of a refusal or a failure."""


def in_parallel(work, items):
    """Most of a call's time is spent waiting for a commit or a batch."""
    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(work, items))


class Cases:
    """Which of an RPC's mutants to send, and the check of what became of them."""

    def __init__(self, name, mutants, *, everything):
        self._file, self.chosen = FOLDER / f"{name}.txt", mutants
        self._is_rewriting = bool(os.environ.get(REWRITE))
        if self._is_rewriting:
            return
        self._expected = _read(self._file)
        assert sorted(map(_key, mutants)) == sorted(self._expected), (
            f"{self._file.name} has other fields. Run with {REWRITE}=1, and read the diff."
        )
        if len(mutants) > FEW and not everything:
            self.chosen = self._sample(mutants)

    def check(self, outcomes):
        found = dict(zip(map(_key, self.chosen), outcomes, strict=True))
        faults = [f"{key}: {why}: {o!r:.300}" for key, o in found.items() if (why := fault_of(o))]
        assert not faults, "\n".join(faults)
        if self._is_rewriting:
            _write(self._file, found)
            return
        wrong = [
            f"{key}: not {self._expected[key]}, but {outcome!r:.300}"
            for key, outcome in found.items()
            if outcome.verdict != self._expected[key]
        ]
        assert not wrong, "\n".join(wrong)

    def _sample(self, mutants):
        """One value for each outcome of each field. Which one varies from field to field.

        A value that is accepted costs a whole job or episode, so only one field in four gets one.
        """
        alike = defaultdict(list)
        for mutant in mutants:
            alike[mutant.path, self._expected[_key(mutant)]].append(mutant)
        return [
            each[_lot(path) // 4 % len(each)]
            for (path, verdict), each in alike.items()
            if verdict not in ("ok", "scored") or _lot(path) % 4 == 0
        ]


def fault_of(outcome):
    """What no file of verdicts can excuse."""
    if _UNTYPED.fullmatch(outcome.verdict.rpartition(":")[2]):
        return "not a typed refusal"
    if outcome.message in (None, "\0", ODD):  # none, or a reason that the sender itself gave
        return None
    if not 10 <= len(outcome.message) <= MAX_MESSAGE_CHARS:
        return f"a message of {len(outcome.message)} characters"
    return "an exception in place of a cause" if _PYTHONS_OWN.search(outcome.message) else None


def _lot(path):
    return zlib.crc32(path.encode())


def _key(mutant):
    return mutant.path, mutant.value


def _read(file):
    lines = file.read_text().splitlines() if file.exists() else []
    return {
        (path, value): verdict
        for path, *outcomes in map(str.split, lines)
        for verdict, values in (outcome.split("=") for outcome in outcomes)
        for value in values.split(",")
    }


def _write(file, found):
    fields = defaultdict(lambda: defaultdict(list))
    for (path, value), outcome in found.items():
        fields[path][outcome.verdict].append(value)
    with file.open("w") as out:
        for path, by in fields.items():
            outcomes = (f"{verdict}={','.join(by[verdict])}" for verdict in sorted(by))
            print(path, *outcomes, sep="  ", file=out)
