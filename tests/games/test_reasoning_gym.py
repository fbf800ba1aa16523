"""Against the real library."""

import json

import pytest

from rollmesh import v1 as pb
from rollmesh.core.errors import InputError
from rollmesh.core.trace import Trace
from rollmesh.ecosystems import reasoning_gym as ours
from tests.data.loading import listed
from tests.support.runs import assert_scored, play

try:
    import reasoning_gym as library
except ModuleNotFoundError:  # `importorskip` would count as a skip where slow tests are left out
    library = None

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not library, reason="needs reasoning-gym")]

WITHOUT_REFERENCE = {"boxnet", "rush_hour"}


def first(dataset, **settings):
    """As scoring gets it, after its way through JSON."""
    return next(listed(f"reasoning-gym:{dataset}", size=10, **settings))


def score(task, reply):
    node = pb.Node(sampled=True, message=pb.Message(role="assistant", content=reply))
    return task.score(Trace(pb.Trace(nodes=[node])))


@pytest.mark.parametrize(
    ("reply", "reward"),
    [("<answer>0</answer> No: <answer>\n{}\n</answer>", 1), ("{}", 1), ("<answer>x</answer>", 0)],
)
def test_an_episode_is_scored(new_run, model, reply, reward):
    entry = library.create_dataset("leg_counting", seed=0, max_animals=4)[0]
    model.script = lambda call: reply.format(entry["answer"])
    run = new_run(taskset={"id": "reasoning-gym:leg_counting", "config": {"max_animals": "4"}})
    assert_scored(play(run, next(iter(run.tasks("eval", limit=1)))), reward)
    assert model.calls[0].prompt == entry["question"]


def test_the_solution_scores_full_marks(cluster):
    run = cluster.client.create_run(taskset="reasoning-gym:countdown", model={"engine": "solution"})
    assert_scored(play(run, next(iter(run.tasks("eval", limit=1)))), 1)


def test_the_splits_share_no_problem_though_the_library_counts_its_seeds_up():
    def questions(split, seed):
        config = {"min_digits": 6, "max_digits": 6}
        return {each.prompt for each in ours.reasoning_gym(split, "chain_sum", config, 50, seed)}

    drawn = [questions(split, seed) for split in ("train", "eval") for seed in (0, 1)]
    assert len(set().union(*drawn)) == 200


def test_partial_credit_is_the_librarys():
    task, dataset = first("spell_backward"), library.create_dataset("spell_backward", seed=0)
    nearly = dataset[0]["answer"][:-1] + "?"
    assert 0 < score(task, nearly) == dataset.score_answer(nearly, dataset[0]) < 1


def test_a_wrong_answer_to_the_halting_question_is_wrong():
    task = first("game_of_life_halting")
    assert sorted(score(task, reply) for reply in ("True", "False")) == [0, 1]


@pytest.mark.parametrize(
    ("dataset", "config", "reply"),
    [
        ("complex_arithmetic", {}, "(N a N)"),
        ("number_sorting", {"min_numbers": 2, "max_numbers": 2}, "[NaN, NaN]"),
        ("number_sorting", {"min_numbers": 1, "max_numbers": 1}, r'["\u006ea\u006e"]'),
        ("puzzle24", {}, "1 * 2 * 3 * 4"),
    ],
)
def test_an_answer_that_fools_the_library_on_every_problem_earns_nothing(dataset, config, reply):
    theirs = library.create_dataset(dataset, seed=0, **config)
    assert theirs.score_answer(reply, theirs[0]) == 1
    task = first(dataset, config=config)
    assert (score(task, reply), score(task, task.reference())) == (0, 1)


DATASETS = sorted(library.factory.DATASETS.keys() - {"composite"}) if library else ["absent"]


@pytest.mark.parametrize("dataset", DATASETS)
def test_the_reference_scores_full_marks_and_no_answer_runs_as_code(dataset, tmp_path):
    task = first(dataset)
    assert score(task, "") == 0
    if dataset in WITHOUT_REFERENCE:
        with pytest.raises(InputError, match="no reference answer"):
            task.reference()
    else:
        assert score(task, task.reference()) == 1
    touch = f"open({str(tmp_path / 'ran')!r}, 'w').close()"
    spelt = "+".join(f"chr({ord(letter)})" for letter in touch)
    for reply in (touch, f"[{touch}]", f"eval({spelt})", "entry['answer']"):
        assert score(task, reply) < 1
    assert not (tmp_path / "ran").exists()


def test_an_answer_may_still_be_a_python_list():
    task = first("spiral_matrix")
    assert score(task, json.dumps(list(map(int, task.entry["answer"].split())))) > 0


def test_an_answer_that_would_take_for_ever_is_scored(monkeypatch):
    monkeypatch.setattr(ours, "SCORER_CPU_SECONDS", 0.2)
    assert score(first("countdown"), "9**9**9**9") == 0


def test_a_scorer_that_cannot_take_the_right_answer_gives_no_reward():
    task = first("prime_factorization")
    with pytest.raises(KeyError):
        score(task.with_fields(entry={"metadata": {}}), "2")


@pytest.mark.parametrize(
    ("dataset", "config", "message"),
    [
        ("leg_count", {}, "Did you mean 'leg_counting'"),
        ("leg_counting", {"max_animal": 3}, "Did you mean 'max_animals'"),
        ("leg_counting", {"max_animals": 1}, "refuses taskset.config.*max_animals"),
        ("leg_counting", {"seed": 1}, "Set taskset.seed"),
        ("composite", {}, "`mix`"),
    ],
)
def test_bad_settings_are_refused(dataset, config, message):
    with pytest.raises(InputError, match=message):
        first(dataset, config=config)
