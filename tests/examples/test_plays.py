"""The examples of partial credit, a scripted user and several agents, played well and badly."""

import itertools
import json

import pytest

from tests.play.support import rewards, row
from tests.support.runs import assert_scored, play, samples_of


@pytest.mark.parametrize(
    ("reply", "reward"),
    [
        ("<reversed>x</reversed> No: <reversed> dc ba </reversed>", 1),
        ("<reversed>dc</reversed>", pytest.approx(4 / 7)),
        ("dc ba", 0),
    ],
)
def test_reverse_text(new_run, model, reply, reward):
    model.script = lambda call: reply
    run = new_run(taskset="reverse-text", engine="chat")
    assert_scored(play(run, row("Reverse", prompt="?", text="ab cd")), reward)


@pytest.mark.parametrize(("remembers", "reward", "calls"), [(True, 1, 3), (False, 1 / 3, 2)])
def test_alphabet_sort(new_run, model, remembers, reward, calls):
    def sort(call):
        asked = [text.partition(": ")[2] for role, text in call.messages if role == "user"]
        return ", ".join(sorted(", ".join(asked if remembers else asked[-1:]).split(", ")))

    model.script = sort
    run = new_run(taskset="alphabet-sort")
    assert_scored(play(run, *run.tasks(limit=1)), reward)
    assert (len(model.calls), len(samples_of(run))) == (calls, 1)


@pytest.mark.parametrize(
    ("proposal", "answers", "proposer", "solvers"),
    [
        ("PROBLEM: 6 * 7?\nANSWER: 42", ["42", "41"], 1, [0, 0, 1, 1]),
        ("PROBLEM: 6 * 7?\nANSWER: 42", ["42"], 0, [1, 1, 1, 1]),
        ("What is 6 * 7?", ["42"], 0, []),
    ],
)
def test_proposer_solver(new_run, model, proposal, answers, proposer, solvers):
    given = itertools.cycle(answers)
    model.script = lambda call: proposal if "PROBLEM:" in call.prompt else next(given)
    run = new_run(taskset="proposer-solver")
    earned = sorted(rewards(play(run, *run.tasks(limit=1))))
    assert earned == [("proposer", proposer), *(("solver", reward) for reward in solvers)]
    assert not any("42" in call.prompt for call in model.calls)


@pytest.mark.parametrize(
    ("cards", "moves", "won"),
    [
        ("KJ", "bet call", 2),
        ("JK", "bet call", -2),
        ("JK", "bet fold", 1),
        ("QJ", "check check", 1),
        ("KJ", "check bet fold", -1),
        ("KQ", "check bet call", 2),
        ("KJ", "raise", -2),
        ("JK", "bet check", 2),
    ],
)
def test_kuhn_poker(new_run, model, cards, moves, won):
    said = iter(moves.split())
    model.script = lambda call: f"Not [fold], but [{next(said).title()}]"
    played = play(new_run(taskset="kuhn-poker"), row("Hand", cards=list(cards)))
    assert rewards(played) == [("first", won), ("second", -won)]
    assert len(model.calls) == len(moves.split())
    assert f"hold {cards[1]}" not in json.dumps([call.messages for call in model.calls[::2]])


def test_a_poker_player_who_never_moved_is_in_no_baseline(new_run, model):
    said = iter(["nonsense", "[bet]", "[call]", "[bet]", "[fold]"])
    model.script = lambda call: next(said)
    run = new_run(taskset="kuhn-poker", concurrency=1)
    play(run, row("Hand", cards=["J", "K"]), size=3)
    assert [s.advantage for s in samples_of(run) if s.seat == "second"] == [1.5, -1.5]


def test_a_poker_player_who_runs_out_of_turns_loses(new_run, model):
    said = iter(["[check]", "[bet]"])
    model.script = lambda call: next(said)
    run = new_run(taskset="kuhn-poker", limits={"turns": 1})
    assert rewards(play(run, row("Hand", cards=["K", "J"]))) == [("first", -2), ("second", 2)]
