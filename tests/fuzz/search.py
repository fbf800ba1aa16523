"""Three ways to look for an input that a target fails on. Each wants a process to itself."""

import hashlib
import importlib
import random
import sys
import time
import traceback

from tests.fuzz import guard
from tests.fuzz.mutations import mutate, stretch
from tests.fuzz.target import Unusable

MAX_INPUT_BYTES = 8 << 10
LONG_INPUT_BYTES = 128 << 10
_NOTICEABLE_SECONDS = 0.25


def load(name):
    module, _, function = name.partition(".")
    return getattr(importlib.import_module(f"tests.fuzz.targets.{module}"), function)


class Search:
    """Goes on after a finding, and keeps one input for each place where a target failed."""

    def __init__(self, name, folder):
        self._name, self._folder = name, folder

    def rehearse(self, count):
        """The seeds, and always the same mutations of them."""
        target, draw = self._warmed_up(), random.Random(self._name)
        for _ in range(count):
            self._try(target, self._mutant(target, draw.choice(target.seeds), draw))
        self._try(target, stretch(target, target.seeds[0], draw, 1000))

    def explore(self, seconds):
        """With atheris, which keeps the inputs that reach new code. It ends the process."""
        import atheris

        with atheris.instrument_imports(include=["rollmesh", "tarfile"]):
            sys.modules.pop("tarfile", None)
            target = self._warmed_up()

        def change(data, max_size, seed):
            draw = random.Random(seed)
            if draw.random() < (0.1 if target.is_json else 0.4):
                return atheris.Mutate(data, max_size)
            return self._mutant(target, data, draw)[:max_size]

        (corpus := self._folder / "corpus").mkdir(exist_ok=True)
        for seed in target.seeds:
            (corpus / hashlib.sha1(seed).hexdigest()).write_bytes(seed)
        flags = [f"-max_total_time={seconds}", f"-max_len={MAX_INPUT_BYTES}", "-len_control=0"]
        flags += [
            "-print_final_stats=1",
            "-handle_xfsz=0",
            f"-artifact_prefix={self._folder}/findings/",
        ]
        atheris.Setup(
            [self._name, *flags, str(corpus)],
            lambda data: self._try(target, data),
            custom_mutator=change,
        )
        atheris.Fuzz()

    def lengthen(self, seconds):
        """Short inputs hide quadratic time. Gives the number of long ones that it tried."""
        target, count, deadline = self._warmed_up(), 0, time.monotonic() + seconds
        while time.monotonic() < deadline:
            count, seed, data = count + 1, random.random(), random.choice(target.seeds)
            short, long = (
                stretch(target, data, random.Random(seed), LONG_INPUT_BYTES // n) for n in (8, 1)
            )
            spent = self._try(target, long)
            # Eight times the length should take 8 times as long. Quadratic time takes 64.
            if spent > _NOTICEABLE_SECONDS and (ratio := spent / self._try(target, short)) > 24:
                account = f"It took {spent:.1f} s, which is {ratio:.0f} times what an eighth took."
                self._keep(f"slow-{count}", long, account)
        return count

    def _warmed_up(self):
        """Its seeds must pass, and they pay for what is imported late."""
        target = load(self._name)
        for seed in target.seeds:
            guard.run(target, seed)
        return target

    def _mutant(self, target, data, draw):
        for _ in range(draw.choice([1, 1, 2, 4])):
            data = mutate(target, data, draw)
        return data

    def _try(self, target, data):
        """Gives the seconds of CPU that it took."""
        began = time.thread_time()
        try:
            guard.run(target, data)
        except Unusable:
            pass
        except (Exception, guard.Trespass) as error:
            frames = traceback.extract_tb(error.__traceback__)
            ours = [f for f in frames if "/rollmesh/" in f.filename or "/targets/" in f.filename]
            last = (ours or frames)[-1]
            place = f"{type(error).__name__}-{last.name.strip('<>')}-{last.lineno}"
            self._keep(place, data, traceback.format_exc(limit=-12))
        return time.thread_time() - began

    def _keep(self, place, data, account):
        kept = self._folder / "findings" / place
        if not kept.exists() or len(data) < kept.stat().st_size:
            kept.write_bytes(data)
            kept.with_suffix(".txt").write_text(account, errors="backslashreplace")
