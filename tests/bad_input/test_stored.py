"""The RPCs whose requests are stored. What they accept is played after a `kill -9`."""

import copy
import itertools
import signal

import grpc

from rollmesh import v1 as pb
from rollmesh.coordinator.config import MAX_CONFIG_BYTES
from rollmesh.core import settings
from tests.bad_input.lab import TASKS, refusal_of
from tests.bad_input.mutants import Mutant, mutants
from tests.bad_input.verdicts import Outcome, in_parallel
from tests.support.runs import task

_numbers = itertools.count()


def timeless(bad):
    """With no patience at all, an episode's ending would depend on how fast a service answers."""
    return [m for m in bad if not (m.path.endswith("outage_seconds") and m.value == "zero")]


def restart(lab):
    lab.stop("coordinator", how=signal.SIGKILL)
    lab.start("coordinator")
    assert lab.call("ListRuns", pb.ListRunsRequest())


def outcome_of(ended):
    if ended.status == pb.STATUS_SCORED:
        return Outcome("scored")
    kind = settings.short_name(pb.FailureKind, ended.failure.kind)
    return Outcome(f"failed:{kind}", ended.failure.message)


def probe(lab, run):
    row = task("Plain")
    row.mix_name = min(run.config.mix, default="")
    submit = pb.SubmitRequest(run_id=run.id, groups=[pb.Group(id="probe", task=row)])
    if (refusal := lab.outcome("Submit", submit)).message:
        return Outcome(f"later:{refusal.verdict}", refusal.message)
    events = lab.events(run.id, "episode_ended")
    (ended,) = [event.episode_ended for event in events if event.group_id == "probe"]
    assert not lab.call("GetRun", pb.GetRunRequest(run_id=run.id))[0].run.feed.error
    return outcome_of(ended)


def check_runs(lab, cases, send):
    """`send` gives a refusal, or the run that has taken the request."""
    with lab.bystanders():
        sent = in_parallel(send, cases.chosen)
    restart(lab)
    cases.check(in_parallel(lambda s: s if isinstance(s, Outcome) else probe(lab, s), sent))


def run_configs(lab, tokenizer):
    model = {"name": "fake", "endpoints": [lab.model.url]}
    plain = {"taskset": {"id": TASKS, "size": 1}, "model": model}

    def request(**changes):
        return pb.CreateRunRequest(
            run_id="run", config=settings.build(pb.RunConfig, plain | changes)
        )

    tokens = request(model=model | {"engine": "vllm", "tokenizer": tokenizer})
    for_tokens = ("tokenizer", "renderer", "chat_template", "template_args_json", "logprob_kind")
    extra = {"extra": f"{TASKS}:extra"}
    others = {
        "harness": request(harness="chat"),
        "runtime": request(runtime="subprocess"),
        "sandbox": request(harness="bash"),
        "feed": request(feed={"tasks": 1}),
        "judge": request(judge=model),
        "mix": request(taskset=None, mix={"one": TASKS}, feed={"tasks": 1}),
        "play": request(play="best-of-n"),
        "seats": request(seats={"agent": {"harness": "chat", "model": model, "trainable": True}}),
        **{
            name: request(**{name: extra}) for name in ("rewards", "metrics", "intercepts", "stops")
        },
        **{f"model.{name}": tokens for name in (*for_tokens, "experts_per_token")},
    }
    return request(), {f"config.{path}": each for path, each in others.items()}


def test_create_run(lab, cases_of, tokenizers):
    def send(mutant):
        request = mutant.request
        request.run_id = request.run_id.replace("run", f"run-{next(_numbers)}", 1)
        try:
            return lab.call("CreateRun", request)[0].run
        except grpc.RpcError as error:
            assert lab.outcome("GetRun", pb.GetRunRequest(run_id=request.run_id))[0] == "not_found"
            return refusal_of(error)

    valid, others = run_configs(lab, tokenizers["stable"])
    bad = timeless(mutants(valid, others))
    bad += [Mutant(path, "valid", each) for path, each in others.items()]
    check_runs(lab, cases_of("CreateRun", bad), send)


def test_update_run(lab, cases_of):
    def send(mutant):
        run = lab.new_run()
        before, request = run.state(), mutant.request
        request.run_id = request.run_id.replace("run", run.id, 1)
        if (refusal := lab.outcome("UpdateRun", request)).message:
            assert run.state() == before
            return refusal
        return before

    valid = pb.UpdateRunRequest(run_id="run", policy_version=1, endpoints=[lab.model.url])
    check_runs(lab, cases_of("UpdateRun", mutants(valid)), send)


def test_a_run_that_just_fits_can_still_be_changed(lab):
    request, _ = run_configs(lab, "unused")
    request.run_id = "just-fits"
    request.config.model.name = "x" * (MAX_CONFIG_BYTES - request.config.ByteSize() - 9)
    assert lab.call("CreateRun", request)[0].run.config.ByteSize() > MAX_CONFIG_BYTES
    update = pb.UpdateRunRequest(run_id=request.run_id, endpoints=[lab.model.url])
    assert lab.outcome("UpdateRun", update).verdict == "ok"
    assert lab.outcome("Rescore", pb.RescoreRequest(run_id=request.run_id)).verdict == "ok"
    update.endpoints[:] = [f"{lab.model.url}/{'x' * 1000}/v1"] * 300
    assert "512 KiB" in lab.outcome("UpdateRun", update).message


def test_submit(lab, cases_of):
    def send(mutant):
        for group in mutant.request.groups[:1]:
            id = group.id.replace("group", f"group-{next(_numbers)}", 1)
        for group in mutant.request.groups:
            group.id = id
        return lab.outcome("Submit", mutant.request)

    def request(one_task):
        return pb.SubmitRequest(run_id=run.id, groups=[pb.Group(id="group", task=one_task)])

    def listed(row):
        (id,) = run.submit([row])
        events = run.events(kinds=["group_submitted"])
        return next(event for event in events if event.group_id == id).group_submitted.task

    with lab.bystanders():
        run = lab.new_run()
        run.update(paused=True)
        in_sandbox = request(listed(task("Busy")))
        uses_sandbox = ("image", "build", "sandbox", "patch", "artifacts", "sidecars")
        others = {f"groups.task.{name}": in_sandbox for name in uses_sandbox}
        skip = [f"groups.task.{name}" for name in ("follow_ups", "hooks.setting", "hooks.play")]
        skip += ["groups.task.sidecars.build", "groups.task.sidecars.spec"]
        others["groups.task.sidecars"] = with_sidecar = copy.copy(in_sandbox)
        with_sidecar.groups[0].task.sidecars.add(name="db")
        bad = mutants(request(listed(task("Plain"))), others, skip=skip)
        row = mutants(request(task("Plain")), prefix="row:")
        bad += [each for each in row if each.path.endswith(("task.class_name", "task.data_json"))]
        cases = cases_of("Submit", timeless(bad))
        sent = in_parallel(send, cases.chosen)
    restart(lab)
    lab.client.run(run.id).update(paused=False)
    events = lab.events(run.id, "episode_ended")
    ended = {event.group_id: outcome_of(event.episode_ended) for event in events}
    ids = [each.request.groups[0].id if each.request.groups else "" for each in cases.chosen]
    cases.check([ended.get(id, answer) for id, answer in zip(ids, sent, strict=True)])
