"""A seeded storm of faults, in two sizes. docs/reliability.md says what it does."""

import os

import pytest

from tests.chaos import checks
from tests.chaos.faults import FAULTS
from tests.chaos.stack import LEASE_SECONDS
from tests.chaos.storm import Size, weather
from tests.chaos.workload import BWRAP, BWRAP_GATEWAY, DOCKER, GATEWAY, LOOPS
from tests.support.sandboxes import needs_bwrap, needs_docker

SEED = int(os.environ.get("ROLLMESH_CHAOS_SEED", "1"))
SHORT = Size(
    episodes=600,
    faults=len(FAULTS),
    at_once=(6,),
    lanes=(LOOPS, GATEWAY),
    limit_seconds=300,  # which no machine is slow enough to reach
    longest_freeze=LEASE_SECONDS + 0.5,
    has_tmpfs=False,
)
LONG = Size(
    episodes=int(os.environ.get("ROLLMESH_CHAOS_EPISODES", "20000")),
    faults=int(os.environ.get("ROLLMESH_CHAOS_FAULTS", "200")),
    at_once=(1, 2, 3),
    lanes=(LOOPS, GATEWAY, BWRAP, BWRAP_GATEWAY, DOCKER),
    limit_seconds=5,
    longest_freeze=8,
    has_tmpfs=True,
)
CHECKS = [
    checks.each_episode_ends_once,
    checks.the_trainer_reads_all_once,
    checks.no_fault_becomes_a_reward,
    checks.samples_match_the_engines_log,
    checks.nearly_all_are_scored,
    checks.the_faults_bit,
    checks.nothing_is_left,
    checks.no_service_hit_a_bug,
]


@pytest.fixture(scope="module")
def short(tokenizers, tmp_path_factory):
    return weather(SHORT, SEED, tokenizers["stable"], tmp_path_factory.mktemp("chaos"))


@pytest.fixture(scope="module")
def long(tokenizers, tmp_path_factory):
    return weather(LONG, SEED, tokenizers["stable"], tmp_path_factory.mktemp("chaos"))


@pytest.mark.parametrize("check", CHECKS)
def test_short_storm(short, check):
    check(short)


@pytest.mark.slow
@pytest.mark.timeout(3600)
@needs_bwrap
@needs_docker
@pytest.mark.parametrize("check", CHECKS)
def test_long_storm(long, check):
    check(long)
