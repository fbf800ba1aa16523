"""On the real `datasets` library, with rows of our own laid out as openai/gsm8k's are."""

import json

import pytest

from rollmesh_environments.gsm8k import gsm8k
from tests.support.runs import assert_scored, play, task

datasets = pytest.importorskip("datasets", reason="it needs the `data` extra")

PENS = {"question": "12 boxes of 100 pens?", "answer": "12*100=<<12*100=1200>>1200\n#### 1,200"}
FROST = {"question": "It is 2 degrees, and drops by 5.", "answer": "2-5=<<2-5=-3>>-3\n#### -3"}


@pytest.fixture
def dataset(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")

    def dataset(**splits):
        for split, rows in splits.items():
            datasets.Dataset.from_list(rows).to_parquet(tmp_path / "main" / f"{split}-0.parquet")
        files = [{"split": split, "path": f"main/{split}-*"} for split in splits]
        card = {"configs": [{"config_name": "main", "data_files": files}]}
        (tmp_path / "README.md").write_text(f"---\n{json.dumps(card)}\n---\n")
        return str(tmp_path)

    return dataset


def test_right_and_wrong_replies_and_the_solution(dataset, cluster, new_run, model):
    source = dataset(train=[FROST], test=[PENS])
    (frost,), (pens,) = gsm8k("train", source), gsm8k("eval", source)
    assert (frost.prompt, frost.answer, frost.steps) == (FROST["question"], "-3", "2-5=-3\n")
    row = task("WordProblem", **pens.model_dump(exclude_defaults=True))

    run = new_run(taskset="gsm8k")
    replies = {r"\boxed{\$1200}, in 12 boxes": 1, "So 1,200.": 1, r"\boxed{120} or 1200": 0, "": 0}
    for reply, reward in replies.items():
        model.script = lambda call, reply=reply: reply
        assert_scored(play(run, row), reward)
    assert_scored(
        play(cluster.client.create_run(taskset="gsm8k", model={"engine": "solution"}), row), 1
    )


def test_a_row_with_no_final_number_is_refused(dataset):
    source = dataset(test=[PENS, {"question": "?", "answer": "#### many"}])
    with pytest.raises(ValueError, match="row 2 needs"):
        list(gsm8k("eval", source))
