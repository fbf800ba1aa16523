"""What must hold after a storm."""

from collections import Counter

import numpy as np

from rollmesh import v1 as pb
from tests.chaos.workload import GROUP_SIZE
from tests.store.support import assert_sound

MIN_SCORED = 0.98
# Those of an episode that fault after fault has hit, or whose hook was frozen past its time.
FAIR_FAILURES = {
    pb.FAILURE_KIND_LOST,
    pb.FAILURE_KIND_CRASH,
    pb.FAILURE_KIND_MODEL,
    pb.FAILURE_KIND_TIMEOUT,
}


def each_episode_ends_once(record):
    for run in (each for each in record.runs.values() if each.cases):
        assert_sound(run.events, GROUP_SIZE * len(run.cases))
    assert len(record.all("episode_ended")) == record.episodes


def the_trainer_reads_all_once(record):
    for run in record.runs.values():
        assert len(run.events) == len(run.stored), run.id
        for read, stored in zip(run.events, run.stored, strict=True):
            assert read == stored, f"{read} is stored as {stored}"
        ends = [event.seq for event in run.stored if event.HasField("group_ended")]
        assert [group.seq for group in run.groups] == ends, run.id
        assert Counter(map(run.name_of, run.groups)) == Counter(run.cases.keys()), run.id


def no_fault_becomes_a_reward(record):
    wrong = []
    for run in record.runs.values():
        names = {group.id: run.name_of(group) for group in run.groups}
        for event in (each for each in run.events if each.HasField("episode_ended")):
            if not _is_right(event.episode_ended, run.cases[names[event.group_id]].endings):
                wrong.append(event)
        for group in run.groups:
            endings = run.cases[names[group.id]].endings
            wrong += [s for s in group.samples if (s.reward, s.stop_reason) != endings[s.seat]]
    assert not wrong, f"{len(wrong)} are wrong. The first: {wrong[0]}"


def _is_right(ended, endings):
    if ended.status != pb.STATUS_SCORED:
        return not any(each.HasField("reward") for each in (ended, *ended.traces))
    return (
        {trace.seat: (trace.reward, trace.stop_reason) for trace in ended.traces} == endings
        and ended.reward == sum(reward for reward, _ in endings.values()) / len(endings)
        and all(trace.truncated == trace.stop_reason.endswith("_limit") for trace in ended.traces)
    )


def samples_match_the_engines_log(record):
    for run in record.runs.values():
        for group in run.groups:
            traces = [(e.episode_id, trace.trace_id) for e in group.episodes for trace in e.traces]
            assert [(each.episode_id, each.trace_id) for each in group.samples] == traces, group.id
            attempts = {each.episode_id: each.attempt for each in group.episodes}
            for sample in group.samples:
                session = f"{run.id}/{sample.episode_id}/{attempts[sample.episode_id]}"
                _compare(sample, record.log.get(session, []))


def _compare(sample, calls):
    """Builds the mask and the logprobs from the calls that the sample's ids begin with."""
    ids = sample.token_ids.tolist()
    mask, logprobs = np.zeros(len(ids), bool), np.zeros(len(ids), np.float32)
    for call in calls:
        start, whole = len(call.prompt_ids), (call.prompt_ids + call.sampled_ids).tolist()
        if ids[: len(whole)] == whole:
            mask[start : len(whole)], logprobs[start : len(whole)] = True, call.logprobs
    assert mask[-1], f"No call of {sample.episode_id} ends as its sample does."
    assert sample.mask.tolist() == mask.tolist(), sample.episode_id
    assert sample.logprobs.tolist() == logprobs.tolist(), sample.episode_id


def nearly_all_are_scored(record):
    failures = [each.failure for each in record.all("episode_ended") if not each.HasField("reward")]
    unfair = [each for each in failures if each.kind not in FAIR_FAILURES]
    assert not unfair, unfair[:10]
    assert len(failures) <= (1 - MIN_SCORED) * record.episodes, failures[:10]


def the_faults_bit(record):
    """Those of the model and the disk have each waited until they did."""
    assert min(record.in_flight) > 0
    assert pb.FAILURE_KIND_LOST in {each.failure.kind for each in record.all("attempt_abandoned")}


def nothing_is_left(record):
    assert not record.left, record.left


def no_service_hit_a_bug(record):
    assert not any("Traceback" in line for line in record.said), "\n".join(record.said)
