"""Having the run's judge grade a reply, against a reference or by a rubric."""

import hashlib
import json
from collections.abc import Sequence
from typing import overload

from rollmesh.core.errors import InputError
from rollmesh.core.judge import BlockingJudge, Judge
from rollmesh.core.trace import Trace, final_path
from rollmesh.grading import verdicts
from rollmesh.grading.steps import Later, Steps, follow
from rollmesh.grading.verdicts import Ballot, Rubric, Unreadable

Reference = str | Sequence[str]
"""A list holds alternatives."""

SYSTEM_PROMPT = """You grade an assistant's reply. You get a JSON object with the conversation so \
far, the reply, perhaps references that are known to be right, and criteria. Decide of each \
criterion, on its own, whether it is true of the reply."""
_AGREES = (
    "The reply commits to one final answer, and that answer means the same as one of the "
    "references, whatever its wording or format."
)


@overload
def matches_reference(
    judge: Judge, trace: Trace, reference: Reference, *, reply: str | None = None
) -> Later[bool]: ...
@overload
def matches_reference(
    judge: BlockingJudge, trace: Trace, reference: Reference, *, reply: str | None = None
) -> bool: ...
def matches_reference(
    judge: Judge | BlockingJudge, trace: Trace, reference: Reference, *, reply: str | None = None
) -> bool | Later[bool]:
    """Whether the judge finds that the last reply, or else `reply`, gives the reference answer."""
    text = trace.last_reply if reply is None else reply

    def steps() -> Steps[bool]:
        (agrees,) = yield from _ask(judge, trace, text, {_AGREES: 1}, _references(reference))
        return agrees and bool(text.strip())  # judges are known to pass a blank

    return follow(steps())


@overload
def by_rubric(
    judge: Judge,
    trace: Trace,
    rubric: Rubric,
    *,
    reference: Reference | None = None,
    reply: str | None = None,
    name: str = "rubric",
) -> Later[float]: ...
@overload
def by_rubric(
    judge: BlockingJudge,
    trace: Trace,
    rubric: Rubric,
    *,
    reference: Reference | None = None,
    reply: str | None = None,
    name: str = "rubric",
) -> float: ...
def by_rubric(
    judge: Judge | BlockingJudge,
    trace: Trace,
    rubric: Rubric,
    *,
    reference: Reference | None = None,
    reply: str | None = None,
    name: str = "rubric",
) -> float | Later[float]:
    """The weight of the criteria that are met, over the sum of the weights above 0.

    Each criterion's verdict goes in `trace.info[name]`.
    """
    text = trace.last_reply if reply is None else reply

    def steps() -> Steps[float]:
        references = [] if reference is None else _references(reference)
        met = yield from _ask(judge, trace, text, verdicts.check_rubric(rubric), references)
        trace.info[name] = verdicts.itemized(rubric, met)
        return verdicts.score(rubric, met)

    return follow(steps())


def _ask(
    judge: Judge | BlockingJudge, trace: Trace, reply: str, rubric: Rubric, references: list[str]
) -> Steps[list[bool]]:
    path = final_path(trace.proto)
    before = path[:-1] if path and path[-1].message.role == "assistant" else path
    conversation = verdicts.spoken(node.message for node in before)
    case = {"conversation": conversation, "reply": reply, "references": references}
    # No reply can hold its own hash, and unlike a random key it is the same when rescoring.
    secret = hashlib.sha256(json.dumps(case).encode()).hexdigest()[: verdicts.KEY_CHARS]
    ballot = Ballot(rubric, secret)
    question = ballot.question(case)
    try:
        return ballot.read((yield judge.ask(question, system_prompt=SYSTEM_PROMPT)))
    except Unreadable as error:
        why = f"Its verdict cannot be read. {error}"
    except InputError:  # too long, which must not be a way to escape a low score
        given = (node.message for node in before if not node.sampled)
        ours = case | {"conversation": verdicts.spoken(given), "reply": ""}
        if len(question) > 2 * len(ballot.question(ours)):
            return [weight < 0 for weight in rubric.values()]
        why = "The task's own text is too long for its context."
    yield judge.reject(why)
    raise AssertionError("`reject` never returns.")


def _references(reference: Reference) -> list[str]:
    references = list(reference) if isinstance(reference, list | tuple) else [reference]
    if not references or not all(isinstance(each, str) and each.strip() for each in references):
        raise InputError(f"A reference must be text, or a list of texts, not {reference!r:.80}.")
    return list(map(str, references))
