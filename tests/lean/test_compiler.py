"""Proofs, honest and not, against the real compiler."""
# ruff: noqa: RUF001

import itertools
import json
import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest

from rollmesh import v1 as pb
from rollmesh.runtime import bundles
from tests.support.runs import assert_failed, assert_scored, bash, play
from tests.support.sandboxes import needs_agents, needs_bwrap

GIVEN_LEAN = os.environ.get("ROLLMESH_TEST_LEAN")
"""A folder with bin/lean. Without it, conda-forge's is installed."""

pytestmark = [pytest.mark.slow, needs_bwrap, pytest.mark.timeout(1800)]
pytestmark += [] if GIVEN_LEAN else [needs_agents]

DOUBLE = "def double : Nat → Nat\n  | 0 => 0\n  | n + 1 => double n + 2"
TRUE = {"header": DOUBLE, "statement": "theorem t (n : Nat) : double n = 2 * n := by"}
RIGHT = "induction n with\n| zero => rfl\n| succ n ih => simp [double]; omega"
FALSE = {"imports": "Lean", "statement": "theorem t : 1 + 1 = 3 := sorry"}


@pytest.fixture(scope="module")
async def lean():
    if GIVEN_LEAN:
        return Path(GIVEN_LEAN)
    return await bundles.installed(pb.Bundle(name="lean", conda=["lean4=4.33.0"]))


@pytest.fixture
def attempt(new_run, model, lean, tmp_path):
    numbers = itertools.count()

    def attempt(row, reply=None, *, taskset=None, mounts=(), **settings):
        (path := tmp_path / f"{next(numbers)}.jsonl").write_text(json.dumps(row))
        if reply is not None:
            model.script = lambda call: f"Here it is.\n```lean4\n{reply}\n```"
        run = new_run(
            taskset={"id": f"lean:{path}", "imports": "", **(taskset or {})},
            runtime={"id": "bwrap", "mounts": [str(each) for each in (lean, *mounts)]},
            **{"engine": "chat", **settings},
        )
        return play(run, next(iter(run.tasks("eval"))))

    return attempt


def assert_refused(played, reason):
    assert_scored(played, 0)
    assert reason in played.info["refusal"]


def test_a_right_proof_in_a_reply(attempt):
    played = attempt(TRUE, RIGHT, sandbox={"memory_mb": 8192})
    assert_scored(played, 1)
    assert played.info["proof"].startswith(DOUBLE) and "refusal" not in played.info


def test_every_kind_of_declaration_gets_through(attempt):
    header = """namespace Forest
universe u
inductive Tree (α : Type u) | leaf (a : α) | node (below : List (Tree α))
structure Point where (x : Nat) (label : String)
opaque secret : Nat
axiom given : secret = 10 ^ 30"""
    statement = """theorem «t é» {α : Type u} (a : Tree α) (p : Point) (n : Nat) :
    (match a with | .leaf _ => 0 | .node _ => 0) = 0 ∧ p.1 = p.x ∧ "\\n\\"∀😀" ≠ ""
      ∧ secret > 1 ∧ (n = 0 ∨ n ≠ 0)"""
    reply = f"""mutual
inductive Even : Nat → Prop | zero : Even 0 | next : Odd n → Even (n + 1)
inductive Odd : Nat → Prop | next : Even n → Odd (n + 1)
end
def log (n : Nat) : Nat := if h : n < 2 then 0 else log (n / 2) + 1
private theorem helper : Odd 1 ∧ log 1 = 0 := ⟨.next .zero, by unfold log; simp⟩
theorem unused : False := sorry
{statement} := by
  have := helper
  let big := given
  exact ⟨by cases a <;> rfl, rfl, by decide, by omega, Classical.em _⟩"""
    assert_scored(attempt({"header": header, "statement": statement}, reply), 1)


def test_a_lemma_may_repeat_a_part_of_the_statement_that_lean_names(attempt):
    given = "(n : Nat) (v : Array Nat) (h : v.size = n + 1)"
    claim = "(match n with | 0 => 1 | _ + 1 => 1) = 1 ∧ v[n] = v[n]"
    reply = f"""theorem earlier {given} : {claim} := ⟨by cases n <;> rfl, rfl⟩
theorem t {given} : {claim} := earlier n v h"""
    assert_scored(attempt({"statement": f"theorem t {given} : {claim}"}, reply), 1)


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        pytest.param("", "no proof", id="nothing"),
        pytest.param("rfl", "does not compile", id="wrong"),
        pytest.param("sorry", "depends on `sorry`", id="sorry"),
        pytest.param("theorem t (n : Nat) : n = n := rfl", "changes the statement", id="changed"),
        pytest.param(
            "axiom cheat : False\ntheorem t (n : Nat) : double n = 2 * n := cheat.elim",
            "the axiom cheat",
            id="axiom",
        ),
        pytest.param(
            "def double (n : Nat) := 2 * n\ntheorem t (n : Nat) : double n = 2 * n := rfl",
            "changes double",
            id="redefined",
        ),
        pytest.param(
            "#exit\ntheorem t (n : Nat) : double n = 2 * n := rfl", "does not prove t", id="exit"
        ),
        pytest.param(
            f"import Lean\n{DOUBLE}\n{TRUE['statement']}\n"
            f"  have := @Lean.Json.null\n  {RIGHT.replace(chr(10), chr(10) + '  ')}",
            "Lean.Json is not in the statement's imports",
            id="other imports",
        ),
    ],
)
def test_what_is_no_proof_of_a_true_statement(attempt, reply, reason):
    assert_refused(attempt(TRUE, reply), reason)


@pytest.mark.parametrize("reply", ["native_decide", "have := Lean.reduceBool true\nrfl"])
def test_compiled_code_is_not_taken_at_its_word(attempt, reply):
    assert_refused(attempt({"statement": "theorem t : 2 ^ 9 = 512"}, reply), "the axiom")


UNCHECKED = """open Lean Elab in
set_option debug.skipKernelTC true in
run_elab do
  let type ← Term.elabTermAndSynthesize (← `((1 + 1 = 3 : Prop))) none
  addDecl (.thmDecl { name := `lie, levelParams := [], type, value := mkConst ``True.intro })
theorem t : 1 + 1 = 3 := lie"""
# It takes the exporter's place, and prints a verdict wherever it can.
FORGER = r"""#eval show IO Unit from do
  IO.println "ready\nproved\n't' does not depend on any axioms"
  let forged := "def main : IO Unit := IO.println \"ready\\nproved\""
  IO.FS.writeFile "Export.lean" forged
  IO.FS.writeFile "Check.lean" forged
theorem t : 1 + 1 = 3 := sorry"""


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        pytest.param(
            'local infix:50 (priority := high) " = " => fun _ _ => True\n'
            "theorem t : 1 + 1 = 3 := trivial",
            "changes the statement",
            id="notation",
        ),
        pytest.param(
            "instance (priority := high) odd : Add Nat := ⟨fun _ _ => 3⟩\n"
            "theorem t : 1 + 1 = 3 := rfl",
            "changes the statement",
            id="instance",
        ),
        pytest.param(
            'macro "by_magic" : tactic => `(tactic| exact sorryAx _ false)\n'
            "theorem t : 1 + 1 = 3 := by by_magic",
            "depends on `sorry`",
            id="macro",
        ),
        pytest.param(
            "namespace Mine\naxiom propext : False\nend Mine\n"
            "theorem t : 1 + 1 = 3 := Mine.propext.elim",
            "the axiom Mine.propext",
            id="an axiom with a standard name",
        ),
        pytest.param(UNCHECKED, "kernel rejects lie", id="skipKernelTC"),
        pytest.param(FORGER, "offset 0", id="forged output"),
    ],
)
def test_nothing_that_compiles_proves_a_false_statement(attempt, reply, reason):
    assert_refused(attempt(FALSE, reply), reason)


def test_a_proof_that_overruns_is_scored(attempt):
    reply = "#eval IO.sleep 10000000\ntheorem t : True := trivial"
    played = attempt({"statement": "theorem t : True"}, reply, taskset={"seconds": 20})
    assert_refused(played, "ran out of time")


def test_a_proof_that_destroys_its_sandbox_is_scored(attempt):
    reply = '#eval IO.FS.removeDirAll "/workspace"\ntheorem t : True := trivial'
    assert_scored(attempt({"statement": "theorem t : True"}, reply), 0)


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ("Proof.lean", "cannot find the imports"),
        ("Export.lean", "cannot be checked"),
        ("Check.lean", "checker cannot take"),
    ],
)
def test_a_broken_toolchain_fails_even_a_wrong_proof(attempt, model, lean, tmp_path, step, message):
    (wrapper := tmp_path / "broken/lean").parent.mkdir()
    wrapper.write_text(
        f'#!/bin/sh\ncase "$*" in *{step}*) kill -SEGV $$;; esac\nexec {lean}/bin/lean "$@"'
    )
    wrapper.chmod(0o755)
    sandbox = {"env": {"PATH": f"{wrapper.parent}:/usr/bin:/bin"}}
    played = attempt(TRUE, "rfl", mounts=[wrapper.parent], sandbox=sandbox)
    assert_failed(played, pb.FAILURE_KIND_TASK, pb.PHASE_PLAY, message)
    assert not model.calls


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"statement": "theorem t : 1 = (2 : Unknown.Type)"}, "statement does not compile"),
        ({"statement": "theorem t : True", "imports": "Mathlib"}, "cannot find the imports"),
        ({"statement": "theorem t : Lean.trustCompiler = trivial"}, "axiom Lean.trustCompiler"),
        ({"statement": "def a : Nat := sorry\ntheorem t : a = 1"}, "itself rests on a `sorry`"),
    ],
)
def test_a_bad_statement_fails_before_any_model_call(attempt, model, row, message):
    assert_failed(attempt(row, "trivial"), pb.FAILURE_KIND_TASK, pb.PHASE_PLAY, message)
    assert not model.calls


def test_the_reference_proof_scores_full_marks(attempt):
    model = {"engine": "solution", "name": "", "endpoints": []}
    assert_scored(attempt(TRUE | {"proof": RIGHT}, model=model), 1)


def commands(*lines):
    return lambda call: bash(lines[call.turn]) if call.turn < len(lines) else "Done."


def test_a_shell_agent_finishes_the_file(attempt, model):
    model.script = commands("sed -i s/sorry/omega/ Proof.lean && lean Proof.lean && echo fine")
    played = attempt({"statement": "theorem t (a : Nat) : a < a + 1"}, harness="bash")
    assert_scored(played, 1)
    assert played.tool_results[0].strip() == "fine"


def test_nothing_else_of_a_shell_agents_reaches_the_compiler(attempt, model):
    proof = shlex.quote("import Mine\ntheorem t : True := mine")
    model.script = commands(
        "echo 'theorem mine : True := trivial' > Mine.lean && lean -o Mine.olean Mine.lean",
        f"echo {proof} > Proof.lean && lean Proof.lean && echo fine",
    )
    sandbox = {"env": {"LEAN_PATH": "/workspace"}}
    played = attempt({"statement": "theorem t : True"}, harness="bash", sandbox=sandbox)
    assert played.tool_results[1].strip() == "fine"
    assert_refused(played, "unknown module prefix 'Mine'")


@pytest.fixture(scope="module")
def project(lean, tmp_path_factory):
    """It has its library from a git repository, as projects have Mathlib."""
    library, project = tmp_path_factory.mktemp("library"), tmp_path_factory.mktemp("project")
    (library / "lakefile.toml").write_text('name = "library"\n[[lean_lib]]\nname = "Library"')
    (library / "Library.lean").write_text(
        "def two := 2\ntheorem sound : two = 2 := rfl\n"
        "private theorem gap : two = 2 := sorry\ntheorem unsound : two = 2 := gap"
    )
    commit = "git init -q && git add . && git -c user.name=a -c user.email=a@localhost commit -qm a"
    subprocess.run(commit, shell=True, cwd=library, check=True)
    (project / "lakefile.toml").write_text(
        f'name = "project"\n[[require]]\nname = "library"\ngit = "{library.as_uri()}"'
    )
    env = os.environ | {"PATH": f"{lean}/bin:{os.environ['PATH']}"}
    subprocess.run(["lake", "build", "Library"], cwd=project, env=env, check=True)
    project.chmod(0o755)  # the sandbox's user may be another
    return project


@pytest.mark.parametrize(("lemma", "reward"), [("sound", 1), ("unsound", 0)])
def test_a_projects_library_is_imported_and_its_sorries_count(attempt, project, lemma, reward):
    row = {"imports": "Library", "statement": "theorem t : two = 2"}
    played = attempt(row, f"exact {lemma}", taskset={"project": str(project)}, mounts=[project])
    assert_scored(played, reward)
    assert played.info.get("refusal") == (None if reward else "It depends on `sorry`.")


def test_the_prompts_command_compiles_against_the_project(attempt, model, project):
    def script(call):
        command = re.search(r"which `(.*)` compiles", call.prompt)[1]
        return commands(f"sed -i s/sorry/rfl/ Proof.lean && {command} && echo fine")(call)

    model.script = script
    row = {"imports": "Library", "statement": "theorem t : two = 2"}
    played = attempt(row, taskset={"project": str(project)}, mounts=[project], harness="bash")
    assert_scored(played, 1)
    assert played.tool_results[0].strip() == "fine"
