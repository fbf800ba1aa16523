"""The TRL example, with the real GRPOTrainer and a tiny model that has been taught one tool."""

import itertools
import json
import math
import runpy
import shutil
import sys

import pytest

from rollmesh_client import pad
from tests.policy.support import tiny, torch, transformers
from tests.support.runs import samples_of
from tests.trainers.boxes import CONTENTS
from tests.trainers.support import BOXES, EXAMPLES, PEEK

pytestmark = pytest.mark.slow
STEPS = 3


@pytest.fixture
def taught(new_run, model, tokenizers, tmp_path):
    """Its teacher looks in the box and then guesses, which leaves GRPO something to learn."""
    guesses = itertools.cycle(CONTENTS)
    model.script = lambda call: next(guesses) if call.turn else PEEK
    run = new_run(taskset=BOXES, feed={"group_size": 2}, concurrency=1)
    lesson = pad(samples_of(run))
    ids, mask = torch.from_numpy(lesson.token_ids), torch.from_numpy(lesson.mask)
    folder = shutil.copytree(tokenizers["stable"], tmp_path / "taught")
    student = tiny(
        vocab_size=len(transformers.AutoTokenizer.from_pretrained(folder)),
        hidden_size=64,
        max_position_embeddings=1024,
        initializer_range=0.05,
    )
    optimizer = torch.optim.AdamW(student.parameters(), lr=0.01)
    for _ in range(100):
        student(ids, labels=ids.masked_fill(~mask, -100)).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    student.config.attention_dropout = 0.1  # which must not reach generation
    student.save_pretrained(folder)
    return folder


@pytest.fixture
def batches(monkeypatch):
    """What the trainer computed each loss from, with its own logprobs at that moment."""
    trainer = pytest.importorskip("trl", reason="`make test-slow` installs it").GRPOTrainer
    seen, compute_loss = [], trainer.compute_loss

    def spy(self, model, inputs, **options):
        ids = torch.cat([inputs["prompt_ids"], inputs["completion_ids"]], dim=1)
        real = torch.cat([inputs["prompt_mask"], inputs["completion_mask"]], dim=1)
        width = inputs["completion_ids"].shape[1]
        with torch.no_grad():
            recomputed = self._get_per_token_logps_and_entropies(model.eval(), ids, real, width)[0]
        model.train()
        seen.append(inputs | {"ids": ids, "real": real.bool(), "recomputed": recomputed})
        return compute_loss(self, model, inputs, **options)

    monkeypatch.setattr(trainer, "compute_loss", spy)
    return seen


def test_grpo_trainer_learns_from_episodes_with_a_tool_turn(
    batches, taught, cluster, monkeypatch, tmp_path
):
    example, output = EXAMPLES / "trl_grpo.py", tmp_path / "trained"
    flags = {"model": taught, "taskset": BOXES, "steps": STEPS, "max-tokens": 40, "output": output}
    monkeypatch.setenv("ROLLMESH_SERVER", cluster.address("coordinator"))
    monkeypatch.setattr(sys, "argv", [example.name, *(f"--{k}={v}" for k, v in flags.items())])
    runpy.run_path(str(example), run_name="__main__")

    state = json.loads((output / f"checkpoint-{STEPS}/trainer_state.json").read_text())
    logs = state["log_history"]
    assert [log["step"] for log in logs] == [1, 2, 3]
    assert all(math.isfinite(log["loss"]) and 0 < log["grad_norm"] < math.inf for log in logs)
    assert any(log["loss"] for log in logs)
    before, after = map(transformers.AutoModelForCausalLM.from_pretrained, (taught, output))
    assert not any(map(torch.equal, before.parameters(), after.parameters()))

    (run,) = (each for each in cluster.client.runs() if each.config.model.name == str(taught))
    samples = samples_of(cluster.client.run(run.id))
    with_tool = [s for s in samples if any(span.role == "tool" for span in s.spans)]
    assert len(samples) == 16 * STEPS and len(with_tool) > len(samples) / 2
    for step, (batch, log) in enumerate(zip(batches, logs, strict=True)):
        ours = [sample for sample in samples if sample.policy_version == step]
        assert log["reward"] == pytest.approx(sum(sample.reward for sample in ours) / 16)
        trained = (batch["completion_mask"] * batch["tool_mask"]).bool()
        theirs = [
            (ids[real].tolist(), completion[mask].tolist())
            for ids, real, completion, mask in zip(
                batch["ids"], batch["real"], batch["completion_ids"], trained, strict=True
            )
        ]
        assert sorted(theirs) == sorted(
            (s.token_ids.tolist(), s.token_ids[s.mask].tolist()) for s in ours
        )
        difference = (batch["recomputed"] - batch["sampling_per_token_logps"]).abs()
        print(f"largest difference in logprobs: {difference[trained].max():.1e}")
        assert difference[trained].max() < 1e-4
        assert difference[batch["completion_mask"].bool() & ~trained].max() > 1
