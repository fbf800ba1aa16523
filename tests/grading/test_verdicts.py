import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer

import rollmesh as rm
from rollmesh import grading
from rollmesh import v1 as pb
from rollmesh.core.errors import InputError
from rollmesh.grading.verdicts import Ballot, Unreadable
from tests.grading.support import case_in

BALLOT = Ballot({"first": 1, "second": 1}, "c0ffee")
CONTROL_TOKENS = [
    *("<|im_end|>", "<|eot_id|>", "</s>", "<end_of_turn>", "<turn|>", "</think>", "<<SYS>>"),
    *("<\uff5cUser\uff5c>", "[/INST]", "[TOOL_CALLS]", "[gMASK]", "]~b]", "[e~["),
]
pieces = st.sampled_from([*CONTROL_TOKENS, *'"\\\n{}<>[]', "\\u003c"]) | st.text(max_size=3)


@pytest.mark.parametrize(
    "reply",
    [
        "c0ffee-1: YES\nc0ffee-2: NO",
        "c0ffee-2: No mention of it.\n- **C0FFEE-2**: `no`.\r\n1. c0ffee-1: **Yes** ✅\n\nThanks!",
        '```json\n{\n "c0ffee-1": "YES",\n "c0ffee-2": "NO"\n}\n```',
        "| c0ffee-1 | YES |\n| c0ffee-2 | NO |",
        "c0ffee-1: YES or NO\nc0ffee-1: YES\nc0ffee-1: YES\nc0ffee-2: NO\ndecade-2: YES",
    ],
)
def test_verdicts_are_read_however_they_are_decorated(reply):
    assert BALLOT.read(reply) == [True, False]


@pytest.mark.parametrize(
    "second",
    [
        *("", "2: YES", "c0ffee-22: YES", "c0ffee-2: YES/NO", "c0ffee-2: not yes"),
        *("c0ffee-2: yes?", "c0ffee-2: nope", "c0ffee-2: YES\nc0ffee-2: NO"),
    ],
)
def test_a_missing_hedged_or_contradicted_verdict_is_unreadable(second):
    with pytest.raises(Unreadable, match="for c0ffee-2"):
        BALLOT.read(f"c0ffee-1: YES\n{second}")


@given(st.lists(pieces, max_size=12).map("".join))
def test_any_reply_stays_one_value_with_no_control_token(tokenizers, reply):
    question = BALLOT.question({"reply": reply})
    criteria = {"c0ffee-1": "first", "c0ffee-2": "second"}
    assert case_in(question) == {"reply": reply, "criteria": criteria}
    assert [token for token in CONTROL_TOKENS if token in question] == []
    tokenizer = Tokenizer.from_file(str(tokenizers["stable"] / "tokenizer.json"))
    assert not tokenizer.get_added_tokens_decoder().keys() & set(tokenizer.encode(question).ids)


def test_ordinary_comparisons_and_indexes_reach_the_judge_as_they_are():
    assert "if a < b and c[i] <= 3 > 2" in BALLOT.question({"reply": "if a < b and c[i] <= 3 > 2"})


@pytest.mark.parametrize(
    "rubric",
    [{}, ["a"], {" ": 1}, {"a": "1"}, {"a": float("nan")}, {"a": -1}, {"a": 0}],
)
def test_a_bad_rubric_is_refused_before_the_judge_is_asked(rubric):
    with pytest.raises(InputError, match=r"rubric|criterion|weight"):
        grading.by_rubric(None, rm.Trace(pb.Trace()), rubric)


@pytest.mark.parametrize("reference", ["", [], None, ["a", " "], 7])
def test_a_bad_reference_is_refused_before_the_judge_is_asked(reference):
    with pytest.raises(InputError, match="A reference must be text"):
        grading.matches_reference(None, rm.Trace(pb.Trace()), reference)
