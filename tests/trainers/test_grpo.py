"""The GRPO example, run as a user would, with SmolLM2 through the real services."""

import os
import subprocess
import sys

import pytest

from tests.support.cluster import Cluster
from tests.support.hub import SMOL, download
from tests.trainers.support import EXAMPLES

EXAMPLE = EXAMPLES / "grpo.py"
GROUPS = 4


def train(*flags):
    """The held-out rewards, and for each batch, how many steps old its oldest sample was."""
    pytest.importorskip("torch", reason="needs rollmesh[local]")
    download(SMOL, weights=True)
    with Cluster() as cluster:
        env = os.environ | {"ROLLMESH_SERVER": cluster.address("coordinator")}
        table = subprocess.check_output([sys.executable, EXAMPLE, *flags], env=env, text=True)
        (run,) = (each for each in cluster.client.runs() if each.config.feed.repeat)
        ends = cluster.client.run(run.id).events(kinds=["group_ended"], until_idle=True)
        groups = [end.group_ended for end in ends if not end.group_ended.stale]
    print(table)
    batches = (groups[GROUPS * step : GROUPS * (step + 1)] for step in range(run.policy_version))
    lags = [
        step - min(episode.policy_version for group in batch for episode in group.episodes)
        for step, batch in enumerate(batches)
    ]
    return [float(row.split("|")[3]) for row in table.splitlines()[2:]], lags


def test_the_example_is_short():
    assert len(EXAMPLE.read_text().splitlines()) <= 150


@pytest.mark.slow
@pytest.mark.timeout(3600)
def test_the_held_out_reward_rises_while_generation_overlaps_training():
    rewards, lags = train()
    assert rewards[-1] - rewards[0] >= 0.3
    # A batch that is one step old was begun before the step that came before it had ended.
    assert lags == [0] + [1] * (len(lags) - 1)


@pytest.mark.slow
@pytest.mark.timeout(3600)
def test_with_shuffled_advantages_it_does_not_rise():
    rewards, _ = train("--control")
    assert rewards[-1] - rewards[0] < 0.1
