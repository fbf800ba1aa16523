"""TRL's GRPOTrainer on rollmesh episodes. Start `rollmesh serve`, and then run this."""

import argparse

import torch
import transformers
from trl import GRPOConfig, GRPOTrainer

from rollmesh_client import Client
from rollmesh_client.policy import serve_policy
from rollmesh_client.trl import Rollouts, task_reward


def train(model_name: str, taskset: str, steps: int, max_tokens: int, output: str) -> None:
    model = transformers.AutoModelForCausalLM.from_pretrained(model_name, dtype=torch.float32)
    config = GRPOConfig(
        output_dir=output,
        max_steps=steps,
        num_generations=8,
        per_device_train_batch_size=16,
        learning_rate=1e-5,
        temperature=0.8,
        logging_steps=1,
        bf16=False,
    )
    with Client() as client, serve_policy(model) as policy:
        run = client.create_run(
            taskset=taskset,
            model=policy.settings,
            sampling={"temperature": config.temperature, "max_tokens": max_tokens},
            limits={"turns": 4},
        )
        rollouts = Rollouts(run, policy)
        trainer = GRPOTrainer(
            model,
            args=config,
            train_dataset=rollouts.dataset(run.tasks(limit=1000)),
            rollout_func=rollouts,
            reward_funcs=task_reward,
        )
        trainer.train()
    trainer.save_model()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--taskset", default="sums", help="an id, or a file's full path")
    parser.add_argument("--steps", type=int, default=4)
    parser.add_argument("--max-tokens", type=int, default=10, help="in one reply")
    parser.add_argument("--output", default="runs/trl")
    given = parser.parse_args()
    train(given.model, given.taskset, given.steps, given.max_tokens, given.output)
