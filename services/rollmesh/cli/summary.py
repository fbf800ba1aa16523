"""The figures of an evaluation, kept up to date event by event in constant memory."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from rollmesh import v1 as pb
from rollmesh.core.errors import cause_of
from rollmesh.core.groups import ending_of, summary_of
from rollmesh.core.seats import USUAL_SEAT
from rollmesh.core.settings import short_name
from rollmesh.core.trace import Trace

KINDS = (
    "group_submitted",
    "attempt_abandoned",
    "episode_ended",
    "group_ended",
    "feed_ended",
    "notice",
)
MAX_CAUSES = 20
ROUNDING = 1e-9
"""Weights such as 0.7 + 0.2 + 0.1 fall just short of their sum."""
PHASES = tuple(field.name for field in pb.Timing.DESCRIPTOR.fields)


@dataclass
class Mean:
    total: float = 0
    count: int = 0

    def add(self, value: float) -> None:
        self.total += value
        self.count += 1

    @property
    def value(self) -> float | None:
        return self.total / self.count if self.count else None


@dataclass
class GroupSums:
    """Episodes of one task are alike, so the error comes from how whole groups differ."""

    groups: int = 0
    episodes: int = 0
    reward: float = 0
    reward_squared: float = 0
    reward_by_episodes: float = 0
    episodes_squared: int = 0

    def add(self, reward: float, episodes: int) -> None:
        self.groups += 1
        self.episodes += episodes
        self.reward += reward
        self.reward_squared += reward * reward
        self.reward_by_episodes += reward * episodes
        self.episodes_squared += episodes * episodes

    @property
    def standard_error(self) -> float | None:
        if self.groups < 2:
            return None
        mean = self.reward / self.episodes
        spread = self.reward_squared - 2 * mean * self.reward_by_episodes
        spread += mean * mean * self.episodes_squared
        return math.sqrt(max(spread, 0) * self.groups / (self.groups - 1)) / self.episodes


class Summary:
    def __init__(self, pass_reward: float) -> None:
        self.seq = 0
        self.submitted = 0
        self.all_submitted = False
        self.statuses: Counter[str] = Counter()
        self.reward = Mean()
        self._pass_reward = pass_reward
        self._groups = GroupSums()
        self._passes: defaultdict[int, Mean] = defaultdict(Mean)
        self._scores: dict[str, defaultdict[str, Mean]] = {
            "rewards": defaultdict(Mean),
            "metrics": defaultdict(Mean),
        }
        self._mix: defaultdict[str, Mean] = defaultdict(Mean)
        self._seats: defaultdict[str, Mean] = defaultdict(Mean)
        self._phases = {phase: Mean() for phase in PHASES}
        self._stop_reasons: Counter[str] = Counter()
        self._usage: Counter[str] = Counter(prompt_tokens=0, completion_tokens=0, calls=0)
        self._judge_usage = self._usage.copy()
        self._failures: dict[tuple[int, int, str], dict[str, Any]] = {}
        self._warnings: dict[str, dict[str, Any]] = {}
        self._abandoned = 0

    def add(self, event: pb.Event) -> None:
        self.seq = event.seq
        match event.WhichOneof("kind"):
            case "group_submitted":
                self.submitted += event.group_submitted.size
                self.all_submitted = False
            case "feed_ended":
                self.all_submitted = True
            case "attempt_abandoned":
                self._abandoned += 1
            case "episode_ended" | "episode_rescored":
                self._add_episode(event.episode_id, ending_of(event))
            case "group_ended" | "group_rescored":
                self._add_group(summary_of(event))

    def as_dict(self) -> dict[str, Any]:
        return {
            "episodes": self.statuses.total(),
            **{status: self.statuses[status] for status in ("scored", "failed", "cancelled")},
            "abandoned_attempts": self._abandoned,
            "reward_mean": self.reward.value,
            "reward_stderr": self._groups.standard_error,
            "pass_at": {str(k): mean.value for k, mean in sorted(self._passes.items())},
            **{kind: _values(means) for kind, means in self._scores.items()},
            "mix": _parts(self._mix),
            "seats": _parts(self._seats),
            "stop_reasons": dict(self._stop_reasons.most_common()),
            "failures": sorted(self._failures.values(), key=lambda failure: -failure["count"]),
            "warnings": list(self._warnings.values()),
            "usage": dict(self._usage),
            "judge_usage": dict(self._judge_usage),
            "mean_seconds": _values(self._phases),
        }

    def _add_episode(self, episode_id: str, ended: pb.EpisodeEnded) -> None:
        self.statuses[short_name(pb.Status, ended.status)] += 1
        for trace in ended.traces:
            _count(trace.usage, self._usage)
            for call in trace.judge_calls:
                _count(call.usage, self._judge_usage)
        if ended.status != pb.STATUS_CANCELLED:
            for phase, mean in self._phases.items():
                mean.add(getattr(ended.timing, phase))
        if ended.status == pb.STATUS_FAILED:
            self._add_failure(episode_id, ended.failure)
        if ended.status != pb.STATUS_SCORED:
            return
        self.reward.add(ended.reward)
        for trace in ended.traces:
            self._stop_reasons[trace.stop_reason] += 1
            if trace.HasField("reward"):
                self._seats[trace.seat].add(trace.reward)
            for kind, message in dict(_warnings(trace)).items():
                first = {"kind": kind, "count": 0, "episode": episode_id, "message": message}
                self._warnings.setdefault(kind, first)["count"] += 1
            for score in trace.scores:
                if score.HasField("value"):
                    kind = "rewards" if score.HasField("weight") else "metrics"
                    seat = "" if trace.seat == USUAL_SEAT else f"{trace.seat}."
                    self._scores[kind][seat + score.name].add(score.value)

    def _add_failure(self, episode_id: str, failure: pb.Failure) -> None:
        first = {
            "kind": short_name(pb.FailureKind, failure.kind),
            "phase": short_name(pb.Phase, failure.phase),
            "count": 0,
            "episode": episode_id,
            "message": failure.message,
        }
        cause = cause_of(failure)
        if cause not in self._failures and len(self._failures) >= MAX_CAUSES:
            cause = (failure.kind, failure.phase, "")
        self._failures.setdefault(cause, first)["count"] += 1

    def _add_group(self, group: pb.GroupEnded) -> None:
        rewards = [episode.reward for episode in group.episodes if episode.HasField("reward")]
        if not rewards:
            return
        self._groups.add(sum(rewards), len(rewards))
        for reward in rewards if group.mix_name else ():
            self._mix[group.mix_name].add(reward)
        misses = sum(reward < self._pass_reward - ROUNDING for reward in rewards)
        for k in {len(group.episodes), *(2**power for power in range(11))}:
            if k <= len(rewards):
                self._passes[k].add(1 - math.comb(misses, k) / math.comb(len(rewards), k))


def _warnings(trace: pb.Trace) -> Iterator[tuple[str, str]]:
    """These are scored as the policy's doing, but if they are common, the task is at fault."""
    yield from (("floored", score.error) for score in trace.scores if score.floored)
    for name in ("agent_error", "tool_error"):
        if error := getattr(trace, name):
            yield name, error
    if '"patch_error"' in trace.info_json and (error := Trace(trace).info.get("patch_error")):
        yield "patch_error", str(error)
    for artifact in trace.artifacts:
        if artifact.error:
            yield "artifact_error", f"{artifact.path}: {artifact.error}"
        elif artifact.skipped:
            yield "artifact_skipped", f"{artifact.path} was stored without {artifact.skipped[0]}"
        elif not artifact.HasField("archive"):
            yield "artifact_missing", f"Nothing was at {artifact.path}"


def _count(usage: pb.Usage, totals: Counter[str]) -> None:
    totals.update({name: getattr(usage, name) for name in totals})


def _parts(rewards: dict[str, Mean]) -> dict[str, dict[str, float | None]]:
    return {
        name: {"scored": mean.count, "reward_mean": mean.value}
        for name, mean in sorted(rewards.items())
    }


def _values(means: dict[str, Mean]) -> dict[str, float | None]:
    return {name: mean.value for name, mean in means.items()}
