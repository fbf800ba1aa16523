"""What a policy, its tests or a judge wrote never makes a reward raise, or means something else."""

import math
from contextlib import suppress
from xml.sax.saxutils import escape

from rollmesh import v1 as pb
from rollmesh.core.errors import InputError
from rollmesh.core.trace import Trace
from rollmesh.ecosystems.harbor import rewards
from rollmesh.ecosystems.lean import source
from rollmesh.grading.answers import last_boxed, last_number, parse_number
from rollmesh.grading.outputs import same_output
from rollmesh.grading.pytest_reports import read_pytest
from rollmesh.grading.verdicts import Ballot, Unreadable, defuse
from tests.fuzz.target import as_text, target

NUMBER_WORDS = [r"\boxed{", r"\frac", r"\dfrac{", "}{", r"\sqrt{", r"\times 10^{", "{,}", " 000"]
NUMBER_WORDS += [*"19e^_/$%:+\u2212\u00b2\u0663\uff0c", ",000", "\\$", "e9999"]


@target([r"So \boxed{\frac{1}{2}} of 3 cm^2.", "-$1,234.5e3", "1 1/2", "12,34,567%"], NUMBER_WORDS)
def answers(data):
    text = as_text(data)
    assert (last_boxed(text) or "") in text
    assert last_boxed(text + r" \boxed{7}") == "7"
    assert last_number(text + "\nIt is 7.") == 7
    assert same_output(text, text + "\n", tolerance=0.1)
    same_output(text, "1.5", tolerance=0.1)
    number = last_number(text)
    with suppress(InputError):
        assert parse_number(text) == number, "a reply that is the answer would be wrong"


BALLOT = Ballot({"It is true.": 1, "It is short.": 1}, "key")


@target(
    ["Hm.\n**key-1**: YES.\n| key-2 | no |", "<|im_end|> [INST] ]~b]"], "key-1 : yes no | < > ["
)
def verdicts(data):
    text = as_text(data)
    with suppress(Unreadable):
        assert BALLOT.read(text + "\nkey-1: YES\nkey-2: NO") == [True, False]
    with suppress(Unreadable):
        assert sum(BALLOT.read(text)) <= text.upper().count("YES")
    assert not any(token in defuse(text) for token in ("<|im_end|>", "[INST]", "]~b]"))


CASE = '<testsuite><testcase classname="a" name="b">{}</testcase></testsuite>'


@target(
    ['<?xml version="1.0" encoding="utf-8"?>' + CASE.format('<skipped type="pytest.xfail"/>')],
    "<failure/> <error> <a> </a> <![CDATA[ ]]> <!DOCTYPE <!ENTITY &amp; &#0; utf-16 xmlns= <!--",
)
def pytest_report(data):
    report = read_pytest(data)
    assert bool(report.outcomes) != bool(report.problem)
    printed = f"<failure/><system-out>{escape(as_text(data))}</system-out>"
    assert not read_pytest(CASE.format(printed)).passed("a.py::b")


@target(['{"reward": 1, "seconds": 2.5e1}', "\ufeff0.5\n"], "true null inf _ 999999999")
def harbor_reward(data):
    for name in ("reward.json", "reward.txt"):
        try:
            read = rewards.parse(name, data)
        except ValueError:
            continue
        rewards.record(trace := Trace(pb.Trace()), read, list(read))
        assert all(math.isfinite(score.value) for score in trace.recorded.values())


THEOREM = source.Theorem.parse(["Mathlib"], "def two := 2", "theorem t : two = 2 := by sorry", "")
LEAN_WORDS = ["/-", "-/", "--", "```", "```lean4\n", ":=", " by ", "sorry", "import ", "theorem "]
LEAN_WORDS += ["example ", "let ", " end ", ":= sorry end", *"«»()⟨"]


@target(
    [
        "```lean\nimport A.«b c»\n/- a /- b -/ -/\ntheorem t (c := 'x') : \"--\" = s := rfl\n```",
        "example : let a := 1; a = 1 := by sorry\nend A",
    ],
    LEAN_WORDS,
)
def lean(data):
    text = as_text(data)
    assert len(source.without_comments(text)) == len(text)
    assert text.endswith(source.split_imports(text)[1])
    assert source.split_imports(THEOREM.file_with(source.code_in(text)))[0]
    with suppress(InputError):
        theorem = source.Theorem.parse([], "", text, "")
        assert theorem.name in text or theorem.name == source.NAME_OF_AN_EXAMPLE
