"""Promise 7: every token comes with the settings and the weights behind it."""

from rollmesh import v1 as pb
from rollmesh.testing import Answer
from tests.support.cluster import eventually
from tests.support.runs import (
    BASH,
    HARNESSES,
    Played,
    assert_scored,
    obedient,
    play,
    samples_of,
    task,
)


def test_a_token_engine_is_sent_every_value(new_run, model):
    (call,) = play(new_run(limits={"tokens": 77})).of("call")
    assert model.calls[0].body["sampling_params"] == {
        "temperature": 1,
        "top_p": 1,
        "top_k": 0,
        "min_p": 0,
        "max_tokens": 77,
        "presence_penalty": 0,
        "frequency_penalty": 0,
        "repetition_penalty": 1,
        "seed": call.seed,
        "logprobs": 0,
        "stop_token_ids": [2],
    }
    assert (call.sampling.max_tokens, call.logprob_kind) == (77, pb.LOGPROB_KIND_RAW)


def test_a_message_engine_is_sent_only_what_was_set(new_run, model):
    extra = {"seed": None, "reasoning_effort": "low"}
    play(new_run(engine="chat", sampling={"top_p": 0.5}, model={"extra_body": extra}))
    assert model.calls[0].body == {
        "model": "fake",
        "messages": [{"role": "user", "content": "hello"}],
        "top_p": 0.5,
        "reasoning_effort": "low",
    }


def test_a_server_that_wants_max_completion_tokens_gets_it(new_run, model):
    refusal = Answer("Use 'max_completion_tokens' instead.", status=400)
    model.script = lambda call: refusal if "max_tokens" in call.body else "hello"
    assert_scored(play(new_run(engine="chat", sampling={"max_tokens": 9})), 1)
    assert model.calls[-1].body["max_completion_tokens"] == 9


def test_the_runs_sampling_overrides_the_agents(new_run):
    harness = {"id": f"{HARNESSES}:Talkative", "temperature": 0.25, "continuations": 0}
    assert play(new_run(harness=harness)).of("call")[0].sampling.temperature == 0.25
    run = new_run(harness=harness, sampling={"temperature": 0.5})
    assert play(run).of("call")[0].sampling.temperature == 0.5


def test_seeds_repeat_with_the_runs_seed_and_differ_everywhere_else(new_run):
    def seeds(seed):
        run = new_run(seed=seed, **BASH)
        run.submit([task(prompt="$ true\ndone")], group_size=3, ids=["g"])
        return {event.call.seed for event in run.events(kinds=["call"], until_idle=True)}

    assert seeds(1) == seeds(1)
    assert len(seeds(1) | seeds(2)) == 12


def test_an_aborted_reply_is_continued_and_each_span_has_its_version(new_run, model):
    def script(call):
        if len(model.calls) > 1:
            spans = [{"version": "new", "start": 0, "end": 2}]
            return Answer(ids=[72, 2], edit=lambda choice: choice.update(weight_versions=spans))
        run.update(policy_version=4)
        return Answer(ids=[70, 71], finish_reason="abort")

    model.script = script
    run = new_run(sampling={"max_tokens": 10})
    run.update(policy_version=3)
    assert len(play(run).nodes) == 2
    first, second = model.calls
    assert second.prompt_ids == [*first.prompt_ids, 70, 71]
    assert second.body["sampling_params"]["max_tokens"] == 8
    assert first.body["cache_salt"] == second.body["cache_salt"]
    (sample,) = samples_of(run)
    assert sample.logprobs[sample.mask].tolist() == first.logprobs + second.logprobs
    spans = [(s.end - s.start, s.policy_version, s.server_label) for s in sample.sampled_spans]
    assert spans == [(2, 3, ""), (2, 4, "new")]
    assert sample.policy_version == 3
    assert sample.policy_versions.tolist() == [-1] * len(first.prompt_ids) + [3, 3, 4, 4]


def test_weights_that_change_within_one_request_give_two_versions(new_run, model):
    def script(call):
        run.update(policy_version=1)
        spans = [{"version": "a", "start": 0, "end": 1}, {"version": "b", "start": 1, "end": 2}]
        return Answer(ids=[70, 2], edit=lambda choice: choice.update(weight_versions=spans))

    model.script = script
    run = new_run()
    assert [span.policy_version for span in play(run).of("call")[0].versions] == [0, 1]


def test_a_pause_holds_calls_without_costing_the_agent_time(new_run, model):
    def script(call):
        if not call.turn:
            run.update(paused=True)
        return obedient(call)

    model.script = script
    run = new_run(limits={"seconds": 2}, **BASH)
    run.submit([task(prompt="$ true\ndone")])
    next(run.events(kinds=["call"]))
    # Another run's episode is the clock here: it takes longer than this one's time limit.
    model.script = obedient
    play(new_run(**BASH), task(prompt="$ sleep 2.5\nother"))
    assert sum(call.prompt.endswith("done") for call in model.calls) == 1
    run.update(paused=False, policy_version=1)
    eventually(lambda: run.state().counts.scored)
    played = Played(list(run.events(until_idle=True)))
    assert_scored(played, 1)
    assert [call.versions[0].policy_version for call in played.of("call")] == [0, 1]
