import datetime
import json
from decimal import Decimal

import pytest

from rollmesh import v1 as pb
from rollmesh.core.errors import InputError
from tests.data.loading import load, pairs

pa = pytest.importorskip("pyarrow", reason="needs the extra `data`")
pq = pytest.importorskip("pyarrow.parquet", reason="needs the extra `data`")


@pytest.fixture
def parquet(tmp_path):
    def parquet(**columns):
        pq.write_table(pa.table(columns), tmp_path / "qa.parquet")
        return tmp_path / "qa.parquet"

    return parquet


@pytest.fixture
def dataset(tmp_path, monkeypatch):
    """Writes a dataset's folder, in which each split's one prompt is its file's name."""
    datasets = pytest.importorskip("datasets", reason="needs the extra `data`")
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    folder = tmp_path / "quiz"
    folder.mkdir()

    def dataset(*names, card=None):
        for name in names:
            (folder / f"{name}.jsonl").write_text(json.dumps({"prompt": name, "answer": 1}))
        if card:
            (folder / "README.md").write_text(f"---\n{json.dumps(card)}\n---\n")
        return f"hf:{folder}"

    return dataset


@pytest.mark.parametrize(
    ("column", "answer"),
    [
        (pa.array(["007"]), "007"),
        (pa.array([2**63 - 1]), "9223372036854775807"),
        (pa.array([4.0]), ["4.0", "4"]),
        (pa.array([0.1], pa.float32()), "0.1"),
        (pa.array([[0.1, 0.2]], pa.list_(pa.float32())), ["0.1", "0.2"]),
        (pa.array([Decimal("0.00000010")]), "0.00000010"),
        (pa.array([datetime.date(2024, 2, 1)]), "2024-02-01"),
    ],
)
def test_parquet_answers_keep_their_value(parquet, column, answer):
    assert pairs(parquet(Prompt=["a"], answer=column, image=[b"\xff"])) == [("a", answer)]


def test_parquet_messages_lose_the_nulls_of_their_struct(parquet):
    call = {"id": "1", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    messages = [
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "content": "a", "tool_call_id": "1"},
    ]
    assert pairs(parquet(prompt=[messages], answer=["b"])) == [(messages, "b")]


def test_bad_parquet_is_refused(parquet, save):
    with pytest.raises(InputError, match=r"qa\.parquet, row 2: The answer is empty"):
        load(parquet(prompt=["a", "b"], answer=["a", None]))
    with pytest.raises(InputError, match="no column 'answer'"):
        load(parquet(prompt=["a"]))
    with pytest.raises(InputError, match=r"Cannot read .* as Parquet"):
        load(save("text.parquet", "prompt,answer\n"))


@pytest.mark.parametrize(
    ("names", "for_eval", "for_train"),
    [
        (["train", "validation", "test"], "test", "train"),
        (["train", "validation"], "validation", "train"),
        (["train"], "train", "train"),
        (["test"], "test", "test"),
    ],
)
def test_a_dataset_has_usual_splits(dataset, names, for_eval, for_train):
    source = dataset(*names)
    assert pairs(source) == [(for_eval, "1")]
    assert pairs(source, split=pb.SPLIT_TRAIN) == [(for_train, "1")]


def test_any_other_split_must_be_named(dataset):
    source = dataset("validation", "test")
    with pytest.raises(InputError, match=r"no split 'train'.*taskset\.hf_split"):
        load(source, split=pb.SPLIT_TRAIN)
    with pytest.raises(InputError, match="Did you mean 'validation'"):
        load(source, hf_split="valid")
    assert pairs(source, hf_split="validation") == [("validation", "1")]


def test_one_of_several_configs_must_be_named(dataset):
    configs = [{"config_name": name, "data_files": f"{name}.jsonl"} for name in ("easy", "hard")]
    source = dataset("easy", "hard", card={"configs": configs})
    with pytest.raises(InputError, match=r"(?s)easy.*hard.*taskset\.hf_config"):
        load(source)
    assert pairs(source, hf_config="hard") == [("hard", "1")]


def test_a_class_label_is_its_name(dataset):
    features = [
        {"name": "prompt", "dtype": "string"},
        {"name": "answer", "dtype": {"class_label": {"names": ["A", "B"]}}},
    ]
    assert pairs(dataset("test", card={"dataset_info": {"features": features}})) == [("test", "B")]
