"""Starting the server: what it says, and what it refuses."""

import json
import subprocess
import sys

import pytest

from rollmesh.core.errors import InputError
from rollmesh.policy.server import serve
from rollmesh.rpc.serve import Listener
from tests.policy.support import tiny, torch

# isort: split
# The import above skips this file where torch is missing.
from rollmesh.policy.loading import load


async def refusal(model, **options):
    with pytest.raises(InputError) as caught:
        async with serve(Listener("127.0.0.1:0"), str(model), **options):
            pass
    assert "\n" not in str(caught.value)
    return str(caught.value)


def test_importing_the_server_does_not_import_torch():
    code = "import sys, rollmesh.policy.server; print({'torch', 'transformers'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_a_folder_loads_silently_in_float32_under_its_full_path(tmp_path, monkeypatch, capfd):
    tiny().to(torch.bfloat16).save_pretrained(tmp_path / "model")
    monkeypatch.chdir(tmp_path)
    capfd.readouterr()
    model = load("model", "cpu", "auto")
    assert capfd.readouterr() == ("", "")
    assert (model.name, model.module.dtype) == (str(tmp_path / "model"), torch.float32)
    assert load("model", "cpu", "bfloat16").module.dtype == torch.bfloat16


@pytest.mark.parametrize("package", ["torch", "transformers"])
async def test_a_missing_package_names_the_extra(package, monkeypatch):
    monkeypatch.setitem(sys.modules, package, None)
    assert f'{package!r}. Install it: pip install "rollmesh[local]"' in await refusal("any")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dtype": "bfloat"}, "Did you mean 'bfloat16'?"),
        ({"device": "abacus"}, "Cannot use the device 'abacus'"),
        ({"device": "cuda:99"}, "Cannot use the device 'cuda:99'"),
        ({"max_batch": 0}, "max_batch must be at least 1"),
    ],
)
async def test_bad_options(options, message, tmp_path):
    assert message in await refusal(tmp_path, **options)


async def test_a_folder_without_a_model_is_named(tmp_path):
    assert f"Cannot load the model '{tmp_path}'" in await refusal(tmp_path)
    assert await refusal("./absent") == "Cannot load the model './absent': There is no such folder."


async def test_missing_weights_are_not_made_up(tmp_path):
    tiny().model.save_pretrained(tmp_path)
    assert "lacks weights, such as lm_head.weight" in await refusal(tmp_path)


async def test_an_encoder_is_refused(tmp_path):
    tiny("bert").save_pretrained(tmp_path)
    assert "not a causal language model" in await refusal(tmp_path)


async def test_a_models_own_code_is_not_run(tmp_path):
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    classes = {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": classes}))
    assert "custom code" in await refusal(tmp_path)
    assert not (tmp_path / "ran").exists()
