"""A run's episodes as the rollouts of TRL's GRPOTrainer."""

from __future__ import annotations

import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any, Literal

from rollmesh import v1 as pb
from rollmesh.core.errors import InputError, RollmeshError, require, unknown
from rollmesh_client.blocking import Run
from rollmesh_client.samples import Group, Sample

if TYPE_CHECKING:
    from rollmesh_client.policy import Policy

Choose = Callable[[Sequence[Sample]], Sample]

_BRANCHES: dict[str, Choose] = {
    "last": lambda branches: branches[-1],
    "longest": lambda branches: max(branches, key=lambda branch: len(branch.token_ids)),
}


def task_reward(rollmesh_reward: list[float], **others: object) -> list[float]:
    """For `reward_funcs`: the reward that the task gave."""
    return rollmesh_reward


@dataclass(frozen=True)
class _Row:
    """TRL takes the first four, and passes the rest to reward functions."""

    prompt_ids: list[int]
    completion_ids: list[int]
    logprobs: list[float]
    env_mask: list[int]
    rollmesh_reward: float
    episode_id: str


class Rollouts:
    """A `rollout_func`, which plays one episode for each prompt of its `dataset`.

    `policy` serves the trainer's own model; with None, the weights reach the model server some
    other way, as with TRL's `use_vllm`. `branch` picks the one sequence to train on from an episode
    that has several. An episode that is not scored is played again up to `retries` times.
    """

    def __init__(
        self,
        run: Run,
        policy: Policy | None,
        *,
        branch: Literal["last", "longest"] | Choose | None = None,
        retries: int = 2,
    ) -> None:
        config = run.state().config
        if not config.model.renderer:
            raise InputError(f"The {config.model.engine!r} engine gives no tokens. Use another.")
        if config.HasField("feed"):
            raise InputError("TRL chooses the tasks. Create the run without a `feed`.")
        if not (branch is None or callable(branch) or branch in _BRANCHES):
            raise unknown("branch", str(branch), _BRANCHES)
        if retries < 0:
            raise InputError(f"`retries` is 0 or more, not {retries}.")
        self._run, self._policy, self._retries = run, policy, retries
        self._branch = _BRANCHES[branch] if isinstance(branch, str) else branch
        self._tasks: dict[str, pb.Task] = {}

    def dataset(self, tasks: Iterable[pb.Task]) -> Any:
        """A `datasets.Dataset`: `prompt` is a name for the task, and `task` its fields as JSON.

        TRL hands back nothing but the prompt, and tasks that differ may well read the same.
        """
        columns: dict[str, list[str]] = {"prompt": [], "task": []}
        for task in tasks:
            # Splits, and the tasksets of a mix, may use the same keys.
            digest = hashlib.sha256(task.SerializeToString(deterministic=True)).hexdigest()
            self._tasks[name := f"{task.key} #{digest[:12]}"] = task
            columns["prompt"].append(name)
            columns["task"].append(task.data_json)
        return require("datasets", "data").Dataset.from_dict(columns)

    def __call__(self, prompts: Sequence[str], trainer: Any) -> dict[str, list[Any]]:
        if trainer.tools:
            raise InputError("With `tools`, TRL ignores our masks. Give the tools to the task.")
        for prompt in prompts:
            if not isinstance(prompt, str) or prompt not in self._tasks:
                raise InputError(
                    f"The prompt {prompt!r:.80} names no task. Train on what this object's "
                    "`dataset` returns, and leave its `prompt` column as it is."
                )
        self._set_version(trainer.state.global_step)
        played = self._play(Counter(prompts), trainer)
        rows = [played[prompt].pop(0) for prompt in prompts]
        return {each.name: [getattr(row, each.name) for row in rows] for each in fields(_Row)}

    def _set_version(self, version: int) -> None:
        if self._policy:
            with self._policy.updating(version=version):
                pass  # TRL has changed the weights already, while nothing was being generated
        self._run.update(policy_version=version)

    def _play(self, wanted: Counter[str], trainer: Any) -> dict[str, list[_Row]]:
        """Never None for a reward: beside a second reward function, TRL counts that as 0."""
        rows = defaultdict(list)
        for _ in range(1 + self._retries):
            lost = []
            for prompt, group in self._groups(wanted):
                for episode in group.episodes:
                    if episode.HasField("reward") and not group.stale:
                        rows[prompt].append(self._row(episode, group, trainer))
                        wanted[prompt] -= 1
                    else:
                        lost.append(episode)
            if not (wanted := +wanted):
                return rows
        raise RollmeshError(
            f"{len(lost)} of the step's episodes had no reward after {self._retries} retries, "
            f"such as {lost[0].episode_id} of the run {self._run.id}: {self._cause(lost[0])}"
        )

    def _groups(self, wanted: Counter[str]) -> list[tuple[str, Group]]:
        after, waiting, ended = self._run.state().last_seq, {}, []
        try:
            for prompt, count in wanted.items():
                (id,) = self._run.submit([self._tasks[prompt]], count)
                waiting[id] = prompt
            groups = self._run.groups(after)
            while waiting:
                if (group := next(groups)).id in waiting:  # other ranks may share the run
                    ended.append((waiting.pop(group.id), group))
        finally:
            self._run.cancel(waiting)
        return ended

    def _cause(self, episode: pb.EpisodeResult) -> str:
        endings = self._run.events(kinds=["episode_ended"])
        ending = next(each for each in endings if each.episode_id == episode.episode_id)
        return ending.episode_ended.failure.message or "It was cancelled, or grew stale."

    def _row(self, episode: pb.EpisodeResult, group: Group, trainer: Any) -> _Row:
        if len(episode.traces) != 1:
            raise InputError(
                f"TRL takes one agent, and episode {episode.episode_id} has {len(episode.traces)} "
                "trainable traces. Leave one trainable, with seats.NAME.trainable=false."
            )
        samples = [each for each in group.samples if each.episode_id == episode.episode_id]
        if not samples:
            # It ended before the model wrote anything, but its reward belongs in the baseline.
            return _Row([0], [0], [0.0], [0], episode.reward, episode.episode_id)
        sample = self._choose(list(_whole_branches(samples)))
        _check(sample, trainer)
        sampled = sample.mask.nonzero()[0]
        completion = slice(sampled[0], sampled[-1] + 1)
        return _Row(
            prompt_ids=sample.token_ids[: completion.start].tolist(),
            completion_ids=sample.token_ids[completion].tolist(),
            logprobs=sample.logprobs[completion].tolist(),
            env_mask=sample.mask[completion].astype(int).tolist(),
            rollmesh_reward=sample.reward,
            episode_id=sample.episode_id,
        )

    def _choose(self, branches: list[Sample]) -> Sample:
        if len(branches) == 1:
            return branches[0]
        if self._branch is None:
            raise InputError(
                f"TRL takes one sequence, and episode {branches[0].episode_id} has {len(branches)} "
                'branches. Say which to keep: `branch` is "last", "longest" or a function.'
            )
        return self._branch(branches)


def _whole_branches(samples: Sequence[Sample]) -> Iterator[Sample]:
    """Each as if it were its trace's only one, so with the replies that earlier ones train on."""
    first_through: dict[tuple[int, int], Sample] = {}
    for sample in samples:
        names = ("mask", "logprobs", "policy_versions", "temperatures")
        arrays: dict[str, Any] = {name: getattr(sample, name).copy() for name in names}
        sampled_spans = []
        for span in sample.spans:
            # A shared node has the same path before it, and so the same place in both.
            owner = first_through.setdefault((sample.trace_id, span.node), sample)
            for name, array in arrays.items():
                array[span.start : span.end] = getattr(owner, name)[span.start : span.end]
            sampled_spans += [s for s in owner.sampled_spans if span.start <= s.start < span.end]
        yield replace(
            sample,
            **arrays,
            sampled_spans=sampled_spans,
            policy_version=min((span.policy_version for span in sampled_spans), default=0),
            trace_trainable_tokens=int(arrays["mask"].sum()),
            kept=[],  # TRL takes none from a rollout_func
        )


def _check(sample: Sample, trainer: Any) -> None:
    episode, args, step = f"Episode {sample.episode_id}", trainer.args, trainer.state.global_step
    if sample.images:
        raise InputError(f"{episode} has images, and TRL takes none from a rollout_func.")
    if sample.replayed:
        raise InputError(f"{episode} is a recorded transcript, which suits supervised training.")
    reads_logprobs = args.off_policy_mask_threshold is not None or (
        args.use_vllm and args.vllm_importance_sampling_correction
    )
    recomputed = pb.LOGPROB_KIND_RAW if args.temperature == 1 else pb.LOGPROB_KIND_TEMPERED
    for span in sample.sampled_spans:
        if span.sampling.temperature != args.temperature:
            raise InputError(
                f"{episode} was sampled at temperature {span.sampling.temperature}, and TRL trains "
                f"at {args.temperature}. Set the run's `sampling.temperature` to that."
            )
        if span.policy_version != step:
            raise InputError(
                f"{episode} was sampled by version {span.policy_version} of the weights, and TRL "
                f"is at step {step}. Give `Rollouts` the policy that serves the trainer's model."
            )
        if reads_logprobs and span.logprob_kind != recomputed:
            raise InputError(
                f"{episode} has {pb.LogprobKind.Name(span.logprob_kind)}, and TRL would compare "
                f"them with its own {pb.LogprobKind.Name(recomputed)}. Sample at temperature 1, "
                "with no truncation or penalties."
            )
