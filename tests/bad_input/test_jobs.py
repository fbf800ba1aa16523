"""The harness, taskset and scoring services, with the test in the coordinator's place."""

import copy
import queue

import grpc
import pytest

from rollmesh import v1 as pb
from rollmesh.core.builds import describe_build
from rollmesh.core.settings import short_name
from rollmesh.rpc.jobs import HARNESS, SCORING, TASKSET
from tests.bad_input.lab import TASKS, refusal_of
from tests.bad_input.mutants import Mutant, mutants
from tests.bad_input.verdicts import Outcome, fault_of, in_parallel
from tests.support.runs import task

pytestmark = pytest.mark.usefixtures("bystanders")

SERVICES = {service.method: service for service in (HARNESS, TASKSET, SCORING)}
HELLO = pb.Message(role="user", content="hello")
REPLY = pb.Message(role="assistant", content="hello")
CALL = pb.ToolCall(id="1", name="shout", arguments='{"text": "hello"}')
VERDICT = pb.JudgeCall(id=1, reply=REPLY)
TRACE = pb.Trace(
    nodes=[pb.Node(id=1, message=HELLO), pb.Node(id=2, parent=1, message=REPLY, sampled=True)],
    calls=[pb.ModelCall(node=2)],
)
_NEED_NO_ANSWER = (None, "started", "score", "info_json")


def converse(lab, service, items):
    """Opens a job with the first item, and sends the next whenever the job waits for one."""
    requests, left, outputs = queue.SimpleQueue(), list(map(copy.copy, items)), []
    id, left[0].job.open = left[0].job.id, True

    def send_next(asked=None):
        item = left.pop(0) if left else service.input(job={"cancel": True})
        item.job.id = id
        answer = next(
            (v for f, v in item.ListFields() if "id" in _fields(f) and f.number > 1), None
        )
        is_stray = asked and not item.job.cancel and (answer is None or answer.id != 1)
        if asked and not is_stray and answer is not None:
            answer.id = asked
        requests.put(service.request(items=[item]))
        if is_stray:  # an answer to nothing is ignored, so the job would go on waiting
            left.clear()
            send_next()

    responses = lab.open(service.method, iter(requests.get, None))
    try:
        send_next()
        if "list" in (field.name for field, _ in items[0].ListFields()):
            send_next()
        for output in (item for response in responses for item in response.items):
            outputs.append(output)
            if output.job.ended:
                return outputs
            if (kind := output.WhichOneof("kind")) not in _NEED_NO_ANSWER:
                send_next(getattr(getattr(output, kind), "id", None) if kind != "pinned" else None)
    finally:
        requests.put(None)
        responses.cancel()
    raise AssertionError("The stream ended before its job.")


def _fields(field):
    return field.message_type.fields_by_name if field.message_type else ()


def outcome_of(outputs):
    if (end := outputs[-1].job).HasField("failure"):
        return Outcome(short_name(pb.FailureKind, end.failure.kind), end.failure.message)
    errors = [o.score.error for o in outputs if isinstance(o, pb.ScoringOutput) and o.score.error]
    return Outcome("score_error", errors[0]) if errors else Outcome("ok")


def check_jobs(lab, cases_of, service, talks, skip=()):
    """`talks` has, for each field of an item, a valid job and which of its items has the field."""

    def send(mutant):
        items, at = talks[mutant.path.partition(".")[0]]
        items = [*items[:at], mutant.request, *items[at + 1 :]]
        try:
            return outcome_of(converse(lab, service, items))
        except grpc.RpcError as error:
            return refusal_of(error)

    assert list(talks) == [field.name for field in service.input.DESCRIPTOR.fields]
    valid = {field: items[at] for field, (items, at) in talks.items()}
    bad = mutants(service.input(), valid, skip=skip)
    bad += [Mutant(field, "valid", item) for field, item in valid.items()]
    cases = cases_of(service.method, bad)
    cases.check(in_parallel(send, cases.chosen))


def packed(lab, class_name):
    check = pb.CheckRows(taskset={"id": TASKS}, rows=[task(class_name)])
    return converse(lab, TASKSET, [pb.TasksetInput(check=check)])[0].page.tasks[0]


def test_every_field_of_the_harness_service(lab, cases_of):
    tool = pb.Tool(name="shout", parameters_json="{}")
    start = pb.StartAgent(harness={"id": "chat"}, prompt=[HELLO], tools=[tool], open_ended=True)
    start.sandbox.CopyFrom(lab.new_sandbox())
    items = [
        pb.HarnessInput(start=start),
        pb.HarnessInput(reply={"id": 1, "message": pb.Message(tool_calls=[CALL])}),
        pb.HarnessInput(tool_reply={"id": 1, "result": {"message": {"role": "tool"}}}),
        pb.HarnessInput(reply={"id": 1, "message": REPLY}),
        pb.HarnessInput(turn_reply={"id": 1}),
    ]
    talks = {
        "job": (items, 0),
        "describe": ([pb.HarnessInput(describe={"id": "chat"})], 0),
        "start": (items, 0),
        "reply": (items, 1),
        "tool_reply": (items, 2),
        "turn_reply": (items, 4),
    }
    as_in_a_reply = ("start.follow_ups", "tool_reply.result.message", "turn_reply.message")
    check_jobs(lab, cases_of, HARNESS, talks, as_in_a_reply)


def test_every_field_of_the_scoring_service(lab, cases_of):
    first = pb.ScoringInput(task=packed(lab, "Judged"), trace=TRACE, sandbox=lab.new_sandbox())
    first.seconds = 600
    items = [first, pb.ScoringInput(judge_reply=VERDICT)]
    talks = dict.fromkeys(["job", "task", "trace", "sandbox", "seconds", "no_sandbox"], (items, 0))
    unread = [f"task.{name}" for name in ("prompt", "follow_ups", "sandbox", "sidecars", "limits")]
    unread += [f"trace.{name}" for name in ("unanswered", "interventions", "judge_calls", "calls")]
    unread += ["judge_reply.messages", "judge_reply.sampling", "judge_reply.reply"]
    check_jobs(lab, cases_of, SCORING, talks | {"judge_reply": (items, 1)}, unread)


def test_every_field_of_the_taskset_service(lab, cases_of, tmp_path):
    def setup(class_name):
        return pb.SetupTask(task=packed(lab, class_name), sandbox=sandbox, hook_seconds=600)

    sandbox, Item = lab.new_sandbox(), pb.TasksetInput
    describe = pb.DescribeTaskset(taskset={"id": TASKS})
    describe.plugged.add(name="replied", kind=pb.HOOK_KIND_REWARD, setting={"weight": 2})
    described = converse(lab, TASKSET, [Item(describe=describe)])[0].description.taskset
    listing = [Item(list={"taskset": described}), Item(next=2)]
    live = [
        Item(setup=setup("Busy")),
        Item(intercept={"messages": [HELLO], "new": [0]}),
        Item(intercept={"reply": 2}, news=TRACE),
        Item(tool_call=CALL),
        Item(finalize=TRACE),
    ]
    scored = pb.Trace(id=1, scores=[pb.Score(name="replied", value=1, weight=1)])
    play = [Item(play=setup("Directed")), Item(report={"id": 1, "news": TRACE, "trace": scored})]
    (tmp_path / "Dockerfile").write_text("FROM scratch")
    build = pb.SendBuild(build=describe_build(tmp_path), replica=lab.addresses["runtime"])
    talks = {
        "job": (live, 0),
        "describe": ([Item(describe=describe)], 0),
        "check": ([Item(check={"taskset": described, "rows": [task("Plain")]})], 0),
        "list": (listing, 0),
        "next": (listing, 1),
        "setup": (live, 0),
        "finalize": (live, 4),
        "build": ([Item(build=build)], 0),
        "intercept": (live, 1),
        "tool_call": (live, 3),
        "judge_reply": ([Item(setup=setup("Judged")), Item(judge_reply=VERDICT)], 1),
        "play": (play, 0),
        "report": (play, 1),
        "solve": (live, 1),
        "pin": ([Item(pin={"id": f"pip:{tmp_path}/nothing"})], 0),
        "news": (live, 2),
    }
    # The scoring service's test walks a task and a trace, which the two services read alike.
    skip = ["check.rows", "setup.task", "play.task", "finalize", "report.news", "report.trace"]
    skip += ["check.plugged", "list.plugged", "play.sandbox", "report.sandbox", "judge_reply"]
    skip += [f"news.{name}" for name in ("unanswered", "interventions", "judge_calls")]
    skip += ["news.nodes.message", "news.calls.sampling", "setup.sandbox"]
    check_jobs(lab, cases_of, TASKSET, talks, skip)


@pytest.mark.parametrize("rpc", SERVICES)
def test_fragments_that_make_no_item(lab, rpc):
    service = SERVICES[rpc]
    slices = [service.request(fragment={"data": b"\xff" * 9, "last": last}) for last in (0, 1)]
    outcome = lab.outcome(rpc, *slices)
    assert outcome.verdict == "invalid_argument" and service.input.__name__ in outcome.message
    assert not fault_of(outcome)
