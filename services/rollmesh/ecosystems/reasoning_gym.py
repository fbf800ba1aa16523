"""The taskset of Reasoning Gym's generated problems, each scored by its own dataset."""

import ast
import dataclasses
import functools
import json
import re
import signal
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import pydantic

import rollmesh as rm
from rollmesh.core.errors import InputError, require, unknown
from rollmesh.ecosystems.generated import Generated, Seed, Size, seeds, typed

SCORER_CPU_SECONDS = 10.0

# These scorers run the answer as Python, on the host: through `eval`, or through SymPy's.
EVALUATED = frozenset({"binary_matrix", "n_queens", "spiral_matrix", "string_insertion"})
PARSED_BY_SYMPY = frozenset(
    {
        "countdown",
        "intermediate_integration",
        "polynomial_multiplication",
        "puzzle24",
        "simple_integration",
    }
)
_FORMULA = re.compile(r"(?:[A-Za-z0-9\s+\-*/^(),]|\.(?!\s*[A-Za-z]))*+", re.ASCII)
_MATHEMATICAL = re.compile(
    r"[A-Za-z]\d*|(?:a|arc)?(?:sin|cos|tan|cot|sec|csc)h?|exp|log|ln|sqrt|cbrt|pi|[Aa]bs|Rational"
)
_EXAMPLE_ANSWERS = ("possible_answer", "example_answer", "example_correct_answer")
_TUPLE, _PAIRS = "__tuple__", "__pairs__"


class _Overran(BaseException):
    """Not an Exception, which most scorers would catch."""


class Problem(rm.Task):
    dataset: str
    config: dict[str, pydantic.JsonValue]
    entry: dict[str, pydantic.JsonValue]
    """As the dataset made it. Some datasets would make another in another process."""

    @rm.reward
    def score(self, trace: rm.Trace) -> float:
        answer, entry = answer_in(trace.last_reply), _from_json(self.entry)
        if not answer or not is_harmless(answer, self.dataset) or self._is_a_trick(answer, entry):
            return 0.0
        scorer = _scorer(self.dataset, json.dumps(self.config))
        try:
            with _cpu_limit(SCORER_CPU_SECONDS):
                return float(scorer(answer, entry))
        except (Exception, _Overran) as error:
            # The answer is to blame only if the scorer can take the right one.
            scorer(self._right_answer(), entry)
            trace.info["scorer_error"] = repr(error)[:500]
            return 0.0

    @rm.solution
    def reference(self) -> str:
        if (answer := self._right_answer()) is None:
            raise InputError(f"The dataset {self.dataset} gives no reference answer.")
        return f"<answer>{answer}</answer>"

    def _is_a_trick(self, answer: str, entry: dict[str, Any]) -> bool:
        """Whether it is one of those to which a scorer gives full marks whatever the problem."""
        if self.dataset in ("complex_arithmetic", "number_sorting"):
            return bool(re.search(r"[nN\\]", answer))  # NaN, perhaps behind JSON's escapes
        if self.dataset == "puzzle24":  # any four numbers would do
            given = map(str, entry["metadata"]["numbers"])
            return sorted(re.findall(r"\d+", answer)) != sorted(given)
        return False

    def _right_answer(self) -> str | None:
        entry = _from_json(self.entry)
        known = (entry["answer"], *map(entry["metadata"].get, _EXAMPLE_ANSWERS))
        answer = next((each for each in known if each is not None), None)
        return answer if answer is None or isinstance(answer, str) else json.dumps(answer)


@rm.taskset
def reasoning_gym(
    split: str,
    source: str,
    config: dict[str, pydantic.JsonValue] | None = None,
    size: Size | None = None,
    seed: Seed = 0,
    system_prompt: str | None = None,
) -> Sequence[Problem]:
    """A dataset of Reasoning Gym, as in reasoning-gym:leg_counting."""
    own_seeds, config = seeds(split, seed, size), config or {}
    dataset = _create(source, config, seed=own_seeds.start, size=len(own_seeds))
    if system_prompt is None:
        system_prompt = require("reasoning_gym.utils", "reasoning-gym").SYSTEM_PROMPTS["default"]

    def make(number: int) -> Problem:
        entry = dataset[number - own_seeds.start]  # it adds the index to its seed
        return Problem(
            id=f"{source}-{number}",
            prompt=entry["question"],
            system_prompt=system_prompt or None,
            dataset=source,
            config=config,
            entry=json.loads(json.dumps(_to_json(entry))),
        )

    return Generated(make, own_seeds)


def answer_in(reply: str) -> str:
    """What its last <answer> tags hold, or else all of it."""
    _, opened, answer = reply.rpartition("</answer>")[0].rpartition("<answer>")
    return (answer if opened else reply).strip()


def is_harmless(answer: str, dataset: str) -> bool:
    """Whether the dataset's scorer can take it without running code of the policy's."""
    if dataset in PARSED_BY_SYMPY:
        words = re.findall(r"[A-Za-z][A-Za-z0-9]*", answer)
        return bool(_FORMULA.fullmatch(answer)) and all(map(_MATHEMATICAL.fullmatch, words))
    if dataset not in EVALUATED:
        return True
    try:
        tree = ast.parse(answer, mode="eval")
    except SyntaxError:
        return True  # `eval` gets no further
    except (ValueError, RecursionError, MemoryError):
        return False
    if isinstance(tree.body, ast.Name):  # a word of the puzzle, or one of the scorer's variables
        return tree.body.id.isupper()
    plain = (ast.Constant, ast.List, ast.Tuple, ast.Load, ast.UnaryOp, ast.USub)
    return all(isinstance(node, plain) for node in ast.walk(tree.body))


def _create(name: str, config: dict[str, Any], *, seed: int, size: int) -> Any:
    factory = require("reasoning_gym.factory", "reasoning-gym")
    if name == "composite":
        raise InputError("To combine datasets, give the run a `mix` of reasoning-gym tasksets.")
    if name not in factory.DATASETS:
        raise unknown("Reasoning Gym dataset", name, factory.DATASETS)
    fields = dataclasses.fields(factory.DATASETS[name][1])
    defaults = {each.name: each.default for each in fields if each.name not in ("seed", "size")}
    for key in config.keys() - defaults.keys():
        if key in ("seed", "size"):
            raise InputError(f"Set taskset.{key} in place of taskset.config.{key}.")
        raise unknown(f"setting of {name}", key, defaults)
    given = {
        key: tuple(value) if isinstance(defaults[key], tuple) and isinstance(value, list) else value
        for key, value in typed(config, defaults).items()
    }
    try:
        return factory.create_dataset(name, seed=seed, size=size, **given)
    except (AssertionError, TypeError, ValueError) as error:
        raise InputError(f"{name} refuses taskset.config or taskset.size: {error}") from None


@functools.lru_cache(maxsize=256)
def _scorer(name: str, config_json: str) -> Any:
    dataset = _create(name, json.loads(config_json), seed=0, size=10)
    if name == "game_of_life_halting":  # its own gives full marks to any text, "False" being true
        return super(type(dataset), dataset).score_answer
    return dataset.score_answer


@contextmanager
def _cpu_limit(seconds: float) -> Iterator[None]:
    """Counts CPU time, so that a busy machine costs no answer its score."""

    def interrupt(*_: object) -> None:
        raise _Overran

    earlier = signal.signal(signal.SIGPROF, interrupt)
    signal.setitimer(signal.ITIMER_PROF, seconds, 1.0)  # and again, past a bare `except`
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, earlier)


def _to_json(value: Any) -> Any:
    """Marks what JSON would change. To a scorer, a list is not the tuple that it expects."""
    if isinstance(value, tuple):
        return {_TUPLE: _to_json(list(value))}
    if isinstance(value, list):
        return list(map(_to_json, value))
    if not isinstance(value, dict):
        return value
    if all(isinstance(key, str) for key in value):
        return {key: _to_json(item) for key, item in value.items()}
    return {_PAIRS: _to_json(list(map(list, value.items())))}


def _from_json(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_from_json, value))
    if not isinstance(value, dict):
        return value
    inner = {key: _from_json(item) for key, item in value.items()}
    return tuple(inner[_TUPLE]) if _TUPLE in inner else dict(inner.get(_PAIRS, inner))
