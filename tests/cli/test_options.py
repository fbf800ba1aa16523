"""Settings from files, flags and --set."""

import json

import pytest

from rollmesh import v1 as pb
from rollmesh.cli.options import gather
from rollmesh.core import settings
from rollmesh.core.errors import InputError


@pytest.fixture
def config(tmp_path):
    def config(*assignments, toml="", n=None):
        file = tmp_path / "run.toml"
        file.write_text(toml, encoding="utf-8-sig", newline="\r\n")
        given = gather([file], assignments, {("-n", "feed.tasks"): n})
        return settings.build(pb.RunConfig, settings.nest(given))

    return config


def test_the_three_sources_add_up(config, tmp_path):
    (tmp_path / "mine.py").touch()
    (tmp_path / "t.jinja").write_text("{{ x }}")
    toml = 'taskset = "mine.py:one"\n[model]\nchat_template = "t.jinja"\n[limits]\nturns = 5'
    sets = ["limits.turns=5", "taskset.letter=1", "retries.kinds=model,task", "feed.split=Eval"]
    built = config(*sets, "model.template_args.enable_thinking=false", toml=toml, n=["3"])
    assert built == pb.RunConfig(
        taskset=pb.Plugin(id=f"{tmp_path}/mine.py:one", settings_json='{"letter": "1"}'),
        model=pb.Model(chat_template="{{ x }}", template_args_json='{"enable_thinking": false}'),
        limits=pb.Limits(turns=5),
        retries=pb.Retries(kinds=[pb.FAILURE_KIND_MODEL, pb.FAILURE_KIND_TASK]),
        feed=pb.Feed(tasks=3, split=pb.SPLIT_EVAL),
    )
    assert settings.build(pb.RunConfig, settings.nest(settings.flatten(built))) == built


@pytest.mark.parametrize(
    ("assignments", "options", "complaint"),
    [
        (["limits.turn=1"], {}, "Did you mean 'limits.turns'"),
        (["temperature=1"], {}, "Did you mean 'sampling.temperature'"),
        ([], {"toml": "[samplng]\ntop_p = 1"}, "Did you mean 'sampling'"),
        (
            ["feed.tasks=4"],
            {"n": ["3"]},
            "feed.tasks is set twice: to '3' by -n, and to '4' by --set",
        ),
        (["seed=1"], {"toml": "seed = 2"}, "seed is set twice"),
        (["harness.id=chat"], {"toml": "harness = 'bash'"}, "harness.id is set twice"),
        ([], {"n": ["3", "4"]}, "set twice"),
        (["limits=3", "limits.turns=1"], {}, "as a whole"),
        (["limits.turns=1.5"], {}, "whole number"),
        (["sampling.temperature=nan"], {}, "from 0 to 100"),
        (["sampling.top_p=0"], {}, "sampling.top_p must be"),
        (["feed.shuffle=maybe"], {}, "true or false"),
        (["limits.turns"], {}, "KEY=VALUE"),
        ([], {"toml": "seed = "}, "not valid TOML.*line 1|end of document"),
    ],
)
def test_a_bad_setting_is_refused_with_the_fix(config, assignments, options, complaint):
    with pytest.raises(InputError, match=complaint):
        config(*assignments, **options)


def test_a_plugins_table_survives_being_stored_and_resumed():
    table = {"weights": {"a.b": 1, "c": {}}, "big": 10**30}
    stored = pb.RunConfig(taskset=pb.Plugin(id="x", settings_json=json.dumps(table)))
    again = settings.build(pb.RunConfig, settings.nest(settings.flatten(stored)))
    assert json.loads(again.taskset.settings_json) == table


def test_a_glob_counts_from_the_folder_of_the_file_that_names_it(config, tmp_path):
    (tmp_path / "a.jsonl").touch()
    assert config(toml='taskset = "replay:*.jsonl"').taskset.id == f"replay:{tmp_path}/*.jsonl"
    taskset = config(toml='taskset.source = ["*.jsonl", "a.jsonl", "*.json"]').taskset
    expected = [f"{tmp_path}/*.jsonl", f"{tmp_path}/a.jsonl", "*.json"]
    assert json.loads(taskset.settings_json) == {"source": expected}
