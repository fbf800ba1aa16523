"""The example, on the real game with a few words of our own."""

import json
from collections import Counter

import pytest

from tests.support.cluster import Cluster
from tests.support.runs import assert_scored, play, play_all

pytest.importorskip("textarena")

WORDS = ["apple", "bread", "house", "plant", "stone", "table", "water"]


@pytest.fixture(scope="module")
def cluster(private_token, tmp_path_factory):
    """With a few words, and a tagger that takes each for a noun."""
    folder = tmp_path_factory.mktemp("nltk")
    tagger = "taggers/averaged_perceptron_tagger_eng/averaged_perceptron_tagger_eng"
    files = {
        "corpora/words/en": "\n".join(WORDS),
        "corpora/words/en-basic": "\n".join(WORDS),
        f"{tagger}.weights.json": "{}",
        f"{tagger}.tagdict.json": "{}",
        f"{tagger}.classes.json": json.dumps(["NN"]),
    }
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    with Cluster(env={"NLTK_DATA": str(folder)}) as cluster:
        yield cluster


def by_the_hints(call):
    """Guesses a word that has each green letter in its place, and no other guessed letter so."""
    hints = [text.split("\n")[2:4] for _, text in call.messages if "Feedback:\n" in text]
    left = [
        word
        for word in WORDS
        if all(
            (own == letter.lower()) == (colour == "G")
            for letters, colours in hints
            for own, letter, colour in zip(word, letters.split(), colours.split(), strict=True)
        )
    ]
    return f"I try [{left[0]}]."


def test_a_right_play_wins_and_a_group_shares_its_word(new_run, model):
    model.script = by_the_hints
    run = new_run(taskset="wordle", engine="chat")
    last_guesses = []
    for group in play_all(run, list(run.tasks("eval", limit=4)), size=2):
        assert [each.reward for each in group.of("episode_ended")] == [1, 1]
        guesses = [node.message.content for node in group.nodes if node.sampled]
        assert all(guesses.count(each) == 2 for each in guesses)
        last_guesses.append(guesses[-1])
    assert len(set(last_guesses)) > 1


def test_the_solution_wins_and_six_misses_earn_only_the_last_ones_letters(cluster, new_run, model):
    solved = cluster.client.create_run(taskset="wordle", model={"engine": "solution"})
    won = play(solved, task := next(iter(solved.tasks("eval", limit=1))))
    assert_scored(won, 1)
    secret = won.nodes[-1].message.content.strip("[]")
    wrong = [word for word in WORDS if word != secret]
    model.script = lambda call: f"[{wrong[call.turn]}]"
    played = play(new_run(taskset="wordle"), task)
    greens = sum(map(str.__eq__, wrong[-1], secret))
    yellows = (Counter(wrong[-1]) & Counter(secret)).total() - greens
    assert_scored(played, (greens + yellows / 2) / 5)
    assert len(model.calls) == 6 and secret in played.info["reason"]


def test_what_is_no_word_earns_nothing(new_run, model):
    model.script = lambda call: "[zzzzz]"
    run = new_run(taskset="wordle")
    played = play(run, next(iter(run.tasks("eval", limit=1))))
    assert_scored(played, 0)
    assert "not an English word" in played.info["reason"]
