"""Against the real library."""

import itertools
import random
import re

import pytest

from rollmesh import v1 as pb
from rollmesh.core.errors import InputError
from rollmesh.ecosystems.textarena import textarena
from rollmesh.ecosystems.textarena_game import Game
from tests.play.support import rewards
from tests.support.runs import assert_failed, assert_scored, play, play_all

library = pytest.importorskip("textarena")
nltk = pytest.importorskip("nltk")


@pytest.fixture
def match(new_run, model):
    def match(game, script, taskset=None, **settings):
        model.script = script
        run = new_run(taskset={"id": f"textarena:{game}", **(taskset or {})}, **settings)
        return play(run, next(iter(run.tasks("eval", limit=1))))

    return match


def bisect(call):
    low, high = map(int, re.search(r"between (\d+) and (\d+)", call.prompt).groups())
    for hint in [text for role, text in call.messages if role == "user"][1:]:
        guess = (low + high) // 2
        low, high = (guess + 1, high) if "higher" in hint else (low, guess - 1)
    return f"[{(low + high) // 2}]"


def first_free_cell(call):
    return "Let me see. " + re.findall(r"Available Moves: '(\[\d\])'", call.messages[-1][1])[-1]


def test_a_player_hears_only_what_is_new_on_the_exact_tokens_so_far(match, model):
    played = match("GuessTheNumber-v0", bisect, {"config": {"max_number": "1000"}})
    assert_scored(played, 1)
    assert "between 1 and 1000" in model.calls[0].prompt and len(model.calls) > 2
    for earlier, later in itertools.pairwise(model.calls):
        assert re.fullmatch(r"\[GAME\] The target number is \w+\.", later.messages[-1][1])
        sent = earlier.prompt_ids + earlier.sampled_ids
        assert later.prompt_ids[: len(sent)] == sent


@pytest.mark.parametrize(("game", "is_heard"), [("", True), ("-train", False)])
def test_in_self_play_each_player_has_a_seat(match, model, game, is_heard):
    played = match(f"TicTacToe-v0{game}", first_free_cell)
    assert rewards(played) == [("player0", 1), ("player1", -1)]
    assert ("[Player 0] Let me see. [0]" in model.calls[1].prompt) == is_heard


def test_a_game_takes_as_few_players_as_it_can_unless_told(match):
    assert list(textarena("eval", "QuantumTicTacToe-v0")[0].seats) == ["player0", "player1"]
    played = match("Snake-v0", lambda call: "[up]", {"players": 3})
    assert [seat for seat, _ in rewards(played)] == ["player0", "player1", "player2"]


def test_episodes_that_run_at_once_each_get_the_dice_of_their_seed(new_run, model):
    """The game draws after every move, and the library by itself says what it should draw."""
    moves = ["[left]", "[down]", "[right]", "[up]"] * 2
    model.script = lambda call: moves[call.turn]
    run = new_run(taskset="textarena:2048-v0", engine="chat", limits={"turns": len(moves)})
    play_all(run, list(run.tasks("eval", limit=3)), size=4)

    def last_board(seed):
        env = library.make("2048-v0-raw")
        env.reset(num_players=1, seed=seed)
        for move in moves[:-1]:
            env.step(move)
        return env.get_observation()[1][-1][1]

    last = [call.messages[-1][1] for call in model.calls if call.turn == len(moves) - 1]
    assert [sum(last_board(seed) in each for each in last) for seed in range(3)] == [4, 4, 4]


def test_a_game_leaves_the_global_generator_as_it_was():
    before = random.getstate()
    Game("GuessTheNumber-v0", {}, 5).start(1)
    assert random.getstate() == before


def test_no_seed_is_in_two_splits_or_under_two_settings():
    listed = [
        textarena(split, "TicTacToe-v0", size=1_000_000, seed=seed)
        for seed in (0, 1, 2047)
        for split in ("eval", "train")
    ]
    ends = [tasks[index].seed for tasks in listed for index in (0, -1)]
    assert ends == sorted(set(ends)) and ends[-1] < 2**32


def test_a_player_cannot_fill_its_opponents_context(match, model):
    match("TicTacToe-v0", lambda call: "~" * 9000 + first_free_cell(call), engine="chat")
    assert 0 < model.calls[1].prompt.count("~") <= 2000


@pytest.mark.parametrize(
    ("game", "move", "reward", "reason"),
    [
        ("GuessTheNumber-v0", "pass", 0, "Invalid Move"),
        ("GuessTheNumber-v0", f"[{'9' * 5000}]", -1, "could not take a move: ValueError"),
        ("Countdown-v0", "pass", -1, "Invalid action format"),
    ],
    ids=["refused", "too much for the game", "given text for a reward"],
)
def test_an_invalid_move_is_scored(match, game, move, reward, reason):
    played = match(game, lambda call: move, engine="chat")
    assert_scored(played, reward)
    assert played.scores["invalid_move"].value == 1 and reason in played.info["reason"]


def test_a_player_whom_a_limit_stops_loses(match):
    played = match("TicTacToe-v0", first_free_cell, seats={"player0": {"limits": {"turns": 2}}})
    assert rewards(played) == [("player0", -1), ("player1", 1)]
    assert [each.stop_reason for each in played.ended.traces] == ["turn_limit", "completed"]


def test_a_game_that_empty_moves_never_end_is_forfeited(match):
    played = match("SantoriniBaseFixed-v0", lambda call: "?", limits={"turns": 1}, engine="chat")
    assert ("player0", -1) in rewards(played)
    assert "A limit stopped" in played.ended.traces[0].info_json


def test_a_bug_in_the_game_is_no_reward(match):
    played = match("CharacterConclave-v0", lambda call: "Hello.", engine="chat")
    assert_failed(played, pb.FAILURE_KIND_TASK, pb.PHASE_PLAY, "TypeError")


@pytest.mark.parametrize(
    ("game", "settings", "message"),
    [
        ("TicTacToe", {}, "Did you mean 'TicTacToe-v0'"),
        ("TicTacToe-v0", {"players": 3}, "does not start with 3"),
        ("GuessTheNumber-v0", {"config": {"max_numbr": 3}}, "Did you mean 'max_number'"),
        ("TwentyQuestions-v0", {}, "would send moves to OpenRouter"),
        ("Debate-v0", {}, "would send moves to OpenRouter"),
    ],
)
def test_what_cannot_be_played_is_refused_at_once(game, settings, message):
    with pytest.raises(InputError, match=message):
        textarena("eval", game, **settings)


@pytest.mark.parametrize("game", ["Wordle-v0", "Hangman-v0"])
def test_missing_words_are_named_and_never_downloaded(monkeypatch, game):
    asked = []
    monkeypatch.setattr(nltk, "download", lambda *names, **_: asked.append(names))
    monkeypatch.setattr(nltk.data, "path", [])
    with pytest.raises(InputError, match=r"python -m nltk\.downloader words"):
        textarena("eval", game)
    assert not asked
