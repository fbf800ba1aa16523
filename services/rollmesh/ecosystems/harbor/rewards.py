"""What the reward files say, and the one number that is made of it."""

import json
import math
import statistics
from collections.abc import Sequence

from rollmesh.core.errors import InputError
from rollmesh.core.trace import Trace

Rewards = dict[str, float]
"""Empty if the policy kept the tests from running."""
USUAL_KEY = "reward"
MAX_KEYS = 10_000


def parse(name: str, data: bytes) -> Rewards:
    """Raises ValueError, with how it is wrong."""
    if not (text := data.decode("utf-8-sig").strip()):
        raise ValueError("is empty")
    try:
        table = json.loads(text) if name.endswith(".json") else {USUAL_KEY: float(text)}
        is_flat = isinstance(table, dict) and 0 < len(table) <= MAX_KEYS
        if is_flat and all(math.isfinite(value) for value in table.values()):
            "".join(table).encode()  # refuses lone surrogates
            return {key: float(value) for key, value in table.items()}
    except (ValueError, TypeError, OverflowError, RecursionError):
        pass
    expected = "an object of finite numbers" if name.endswith(".json") else "one finite number"
    raise ValueError(f"is not {expected}")


def combine(steps: Sequence[Rewards], strategy: str) -> Rewards:
    if strategy == "final":
        return steps[-1]
    keys = dict.fromkeys(key for step in steps for key in step)
    return {key: statistics.fmean(step.get(key, 0) for step in steps) for key in keys}


def reaches(rewards: Rewards, least: Rewards) -> bool:
    return all(rewards.get(key, -math.inf) >= value for key, value in least.items())


def record(trace: Trace, rewards: Rewards, keys: Sequence[str]) -> None:
    """The keys that count share the reward equally, and the others are metrics."""
    keys = list(dict.fromkeys(keys or ([USUAL_KEY] if len(rewards) != 1 else rewards)))
    if rewards and not rewards.keys() >= set(keys):
        raise InputError(
            f"The verifier gave {', '.join(rewards):.300}, but not {' and '.join(keys)}. "
            "Say which of them count with taskset.reward_keys."
        )
    for key, value in rewards.items():
        trace.record_metric(key, value)
    for key in keys:
        trace.record_reward(key, rewards.get(key, 0), weight=1 / len(keys))
