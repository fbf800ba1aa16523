"""From rows to theorems, and from replies to files. No Lean is needed."""
# ruff: noqa: RUF001

import csv
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rollmesh.core.errors import InputError
from rollmesh.ecosystems.lean.source import Theorem, code_in, without_comments
from tests.data.loading import load
from tests.support.runs import play

STATEMENT = "theorem t (a : ℕ) : a + 0 = a"
UNPROVED = f"import Mathlib\n\n{STATEMENT} := by\n  sorry\n"


@pytest.fixture
def tasks(tmp_path):
    def tasks(*rows, **settings):
        path = tmp_path / "rows.jsonl"
        path.write_text("\n".join(map(json.dumps, rows)))
        return load(f"lean:{path}", **settings)

    return tasks


@pytest.fixture
def theorem(tasks):
    return lambda statement=STATEMENT, **row: tasks({"statement": statement, **row})[0].theorem


@pytest.mark.parametrize(
    "ending",
    [
        "",
        " :=",
        " := by",
        ":=by\n",
        " := sorry",
        " := by sorry",
        " :=\r\n  by\r\n  sorry\r\n",
        " := by\n  -- your proof := here\n  sorry -- too",
        " /- := -/ := by sorry\n\nend Problems\n",
    ],
)
def test_however_a_statement_ends_the_task_is_the_same(tasks, ending):
    (task,) = tasks({"name": "first", "formal_statement": STATEMENT + ending})
    assert (task.id, task.theorem.unproved, task.theorem.reference) == ("first", UNPROVED, "")
    assert UNPROVED in task.prompt


@pytest.mark.parametrize(
    "statement",
    [
        "theorem t : let x := 3; x = 3",
        "theorem t (n : ℕ := 2) : { a := n : S }.a = n",
        'theorem t : ":= by -- (".length = 10',
        "lemma t' (h' : '(' = '\"') : False",
    ],
)
@pytest.mark.parametrize("ending", ["", " := by sorry", " := by\n  have h := 1\n  simp"])
def test_a_statement_may_hold_what_looks_like_its_end(theorem, statement, ending):
    assert theorem(statement + ending).statement == statement


def test_a_proof_in_the_statement_is_the_reference_and_not_in_the_prompt(tasks):
    (task,) = tasks({"statement": f"{STATEMENT} := by omega"})
    assert "omega" not in task.prompt
    assert task.theorem.reference == f"import Mathlib\n\n{STATEMENT} := by omega\n"


def test_a_whole_file_is_taken_apart(theorem):
    file = "-- by us\nimport A.B\nimport C\nopen Nat\ndef f := 1\n/-- theorem no -/\n"
    found = theorem(f"{file}theorem N.«a b» : f = 1 := by sorry", header="import D\nopen List")
    assert (found.imports, found.name) == (["D", "A.B", "C"], "N.«a b»")
    assert found.header == "open List\n\nopen Nat\ndef f := 1\n/-- theorem no -/"


def test_an_example_gets_a_name(theorem):
    assert theorem("example : 1 = 1 := by").statement == "theorem the_example : 1 = 1"


@pytest.mark.parametrize(
    "imports",
    [
        ["Mathlib.Data.Old", "Aesop", "Mathlib.Tactic"],
        "import Mathlib.Data.Old\nimport Aesop -- for search\nimport Mathlib.Tactic",
        "Mathlib.Data.Old, Aesop, Mathlib.Tactic",
    ],
)
def test_imports_are_normalized_only_on_request(tasks, imports):
    row = {"statement": STATEMENT, "imports": imports}
    assert tasks(row)[0].theorem.imports == ["Mathlib.Data.Old", "Aesop", "Mathlib.Tactic"]
    assert tasks(row, normalize_imports=True)[0].theorem.imports == ["Mathlib", "Aesop"]


def test_a_row_with_no_imports_gets_those_of_the_settings(tasks):
    assert tasks({"statement": STATEMENT}, imports="")[0].theorem.imports == []


def test_an_empty_statement_is_never_a_task(tasks):
    empty = [None, "", " \n", "-- theorem t : False := by", "import Mathlib\n/- /- a -/ b -/"]
    rows = [{"statement": each} for each in empty]
    assert [task.theorem.name for task in tasks(*rows, {"statement": STATEMENT})] == ["t"]
    with pytest.raises(InputError, match="has no statement"):
        tasks(*rows)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"text": STATEMENT}, "no column 'formal_statement'.*taskset.statement_column"),
        ({"statement": "Show that 1 = 1."}, "declares nothing"),
        ({"statement": f"{STATEMENT} :=\nbegin\n  sorry\nend"}, "Lean 3"),
        ({"statement": STATEMENT, "name": "a"}, "also at .*rows.jsonl:1"),
        ({"statement": STATEMENT, "imports": "../x"}, "not a module"),
    ],
)
def test_a_bad_row_is_refused_with_its_line(tasks, row, message):
    with pytest.raises(InputError, match=f"rows.jsonl:2: .*{message}"):
        tasks({"statement": STATEMENT, "name": "a"}, row)


@pytest.mark.parametrize("header", [["Formal Statement"], ["Name", "Statement"]])
def test_a_sheet_gives_the_same_tasks(tmp_path, header):
    statement = "theorem t :\n  ∀ a, a = 1 := by"
    with (path := tmp_path / "rows.csv").open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file).writerows(
            [["Exported", "on", "Monday"], header, [], ["n", statement][-len(header) :]]
        )
    assert [task.theorem.statement for task in load(f"lean:{path}")] == [statement[:-6]]


def test_columns_can_be_named_in_a_dataset(tmp_path):
    pytest.importorskip("datasets")
    (tmp_path / "test.jsonl").write_text(json.dumps({"id": "a", "goal": STATEMENT, "how": "rfl"}))
    columns = {"name_column": "id", "statement_column": "goal", "proof_column": "how"}
    (task,) = load(f"lean:hf:{tmp_path}", **columns)
    assert (task.id, task.theorem.reference) == ("a", UNPROVED.replace("sorry", "rfl"))


@pytest.mark.parametrize(
    ("ending", "proof", "expected"),
    [
        (" := by", "  intro\n  simp\n", " := by\n  intro\n  simp"),
        (" := sorry", "by simp", " := by simp"),
        ("", ":= rfl", " := rfl"),
        (" :=", "Nat.add_zero a", " :=\n  Nat.add_zero a"),
        (" := by", f"{STATEMENT} := rfl", " := rfl"),
        (" := by", f"import Old\n{STATEMENT} := rfl", " := rfl"),
    ],
)
def test_a_reference_proof_becomes_a_whole_file(theorem, ending, proof, expected):
    found = theorem(STATEMENT + ending, proof=proof)
    assert found.reference == f"import Mathlib\n\n{STATEMENT}{expected}\n"


@pytest.mark.parametrize(
    "reply",
    [
        "rfl",
        "First:\n```lean\nsorry\n```\nBetter:\n```Lean4\n  rfl\n```\n```text\nok\n```\nDone.",
        "```\ntheorem t : f = 1 := by\n  rfl",
        "```lean\ndef f := 1\n\ntheorem t : f = 1 := by\n  rfl\n```",
        "```lean\nimport A\n\ndef f := 1\n\ntheorem t : f = 1 := by\n  rfl\n```",
    ],
)
def test_a_reply_may_give_the_proof_the_theorem_or_the_file(reply):
    theorem = Theorem.parse(["A"], "def f := 1", "theorem t : f = 1", "")
    file = theorem.file_with(code_in(reply))
    assert file.strip() == "import A\n\ndef f := 1\n\ntheorem t : f = 1 := by\n  rfl"


@given(st.text(alphabet="/-\"'\\ \na"))
def test_blanking_comments_moves_nothing(text):
    blanked = without_comments(text)
    assert all(new in (old, " ", '"') for old, new in zip(text, blanked, strict=True))


def test_without_a_compiler_the_episode_fails_before_any_model_call(new_run, model, tmp_path):
    (path := tmp_path / "rows.jsonl").write_text(json.dumps({"statement": STATEMENT}))
    sandbox = {"env": {"PATH": str(tmp_path)}}
    run = new_run(taskset=f"lean:{path}", runtime="subprocess", sandbox=sandbox)
    ended = play(run, next(iter(run.tasks("eval")))).ended
    assert "has no `lean`" in ended.failure.message
    assert not ended.HasField("reward") and not model.calls
