"""What tasksets have in common when a library makes their tasks from seeds."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

import pydantic

T = TypeVar("T")

_SEEDS_PER_SPLIT = 1 << 20
_USUAL_SIZES = {"train": 20_000, "eval": 500}

Size = Annotated[int, pydantic.Field(ge=1, le=1_000_000)]
Seed = Annotated[int, pydantic.Field(ge=0, le=2047)]  # NumPy takes seeds below 2**32


def seeds(split: str, seed: int, size: int | None) -> range:
    """One for each task. No two splits, and no two values of `seed`, have any in common."""
    first = (2 * seed + (split == "train")) * _SEEDS_PER_SPLIT
    return range(first, first + (size or _USUAL_SIZES[split]))


@dataclass(frozen=True)
class Generated(Sequence[T]):
    """Makes a task only when it is asked for, so that shuffling costs nothing."""

    make: Callable[[int], T]
    seeds: range

    def __len__(self) -> int:
        return len(self.seeds)

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return Generated(self.make, self.seeds[index])
        return self.make(self.seeds[index])


def typed(config: Mapping[str, Any], defaults: Mapping[str, object]) -> dict[str, Any]:
    """A command line gives only text. Unless the default is text too, it may spell JSON."""
    return {
        name: value if isinstance(defaults.get(name), str) else _unquoted(value)
        for name, value in config.items()
    }


def _unquoted(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    try:
        return json.loads(value.lower() if value in ("True", "False") else value)
    except (ValueError, RecursionError):
        return value
