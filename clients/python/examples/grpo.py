"""GRPO on a CPU, with the next batch generated while this one is trained on.

Start `rollmesh serve`, and then run this. It prints the scores on held-out tasks as they change.
"""

import argparse
import random
import statistics
import time
from collections import defaultdict
from dataclasses import replace
from typing import Any

import torch
import transformers

from rollmesh_client import Client, Sample, pad
from rollmesh_client.policy import serve_policy

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
GROUPS, GROUP_SIZE = 4, 8  # in one step
LEARNING_RATE = 1e-5
CLIP = 0.2
EVALUATE_EVERY = 4


def grpo_loss(model: Any, samples: list[Sample]) -> torch.Tensor:
    batch = pad(samples)
    first = int(batch.mask.any(axis=0).argmax())  # logits are costly, and prompts need none
    ids, sampled, advantages, weights, temperatures = (
        torch.from_numpy(array[:, first:])
        for array in (
            batch.token_ids,
            batch.logprobs,
            batch.advantages,
            batch.weights,
            batch.temperatures,
        )
    )
    # Padding is on the right, where no token attends to it.
    logits = model(torch.from_numpy(batch.token_ids[:, :-1]), logits_to_keep=ids.shape[1]).logits
    logprobs = (logits / temperatures[..., None]).log_softmax(-1).gather(-1, ids[..., None])[..., 0]
    # Older weights sampled these tokens. The ratio corrects for that, as far as the clip trusts it.
    ratio = (logprobs - sampled).exp()
    gain = torch.minimum(ratio * advantages, ratio.clamp(1 - CLIP, 1 + CLIP) * advantages)
    return -(gain * weights).sum() / weights.sum()


def shuffle_advantages(samples: list[Sample]) -> list[Sample]:
    """The control: steps of the same size, which say nothing about the reward."""
    others = random.sample(samples, len(samples))
    return [replace(s, advantage=other.advantage) for s, other in zip(samples, others, strict=True)]


def evaluate(client: Client, settings: dict[str, Any], tasks: int) -> list[float]:
    """The means of the reward, of right answers and of right format."""
    run = client.create_run(**settings, feed={"split": "eval", "tasks": tasks, "group_size": 4})
    values = defaultdict(list)
    for event in run.events(kinds=["episode_ended"], until_idle=True):
        if not event.episode_ended.HasField("reward"):
            raise RuntimeError(f"An episode was not scored: {event.episode_ended.failure.message}")
        values["reward"].append(event.episode_ended.reward)
        for score in event.episode_ended.traces[0].scores:
            values[score.name].append(score.value)
    return [statistics.mean(values[name]) for name in ("reward", "right_answer", "right_format")]


def train(steps: int, eval_tasks: int, seed: int, control: bool) -> None:
    started = time.monotonic()
    random.seed(seed)
    torch.set_num_threads(max(1, torch.get_num_threads() // 2))  # half each, to train and generate
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    optimizer = torch.optim.AdamW(model.parameters(), lr=LEARNING_RATE, fused=True)

    with Client() as client, serve_policy(model) as policy:
        settings: dict[str, Any] = {
            "taskset": "sums",
            "model": policy.settings,
            "sampling": {"max_tokens": 10},
            "seed": seed,
        }

        def report(step: int) -> None:
            means = " | ".join(f"{mean:.2f}" for mean in evaluate(client, settings, eval_tasks))
            print(f"| {step} | {time.monotonic() - started:.0f} | {means} |", flush=True)

        print("| Step | Seconds | Reward | Right answers | Right format |\n|---|---|---|---|---|")
        report(0)
        # Reading a batch lets the feed start on the next, so it stays one step ahead.
        feed = {"group_size": GROUP_SIZE, "max_unacked_groups": GROUPS}
        run = client.create_run(
            **settings, feed=feed | {"shuffle": True, "repeat": True}, max_staleness=1
        )
        try:
            for step, batch in zip(range(1, steps + 1), run.batches(GROUPS), strict=False):
                samples = shuffle_advantages(batch.samples) if control else batch.samples
                grpo_loss(model, samples).backward()  # generation goes on meanwhile
                torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
                with policy.updating(version=step):
                    optimizer.step()
                optimizer.zero_grad()
                run.update(policy_version=step)
                if step % EVALUATE_EVERY == 0 or step == steps:
                    report(step)
        finally:
            run.cancel_all()  # or its feed would outlive this program


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument("--eval-tasks", type=int, default=32)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--control", action="store_true", help="shuffle the advantages")
    train(**vars(parser.parse_args()))
