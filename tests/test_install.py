"""rollmesh as users install it: outside the checkout, and with none of its extras."""

import json
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

ROOT = Path(__file__).parent.parent


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_evaluates(source, model, tokenizers, tmp_path):
    def run(*argv):
        return subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True)

    bin = tmp_path / "venv/bin"
    assert run(sys.executable, "-m", "venv", "venv").returncode == 0
    requirement = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        assert run(bin / "pip", "wheel", "--no-deps", ROOT).returncode == 0
        (requirement,) = tmp_path.glob("rollmesh-*.whl")
    installed = run(bin / "pip", "install", requirement)
    assert installed.returncode == 0, installed.stderr

    (tmp_path / "qa.csv").write_text('prompt,answer\n"$ true\nyes",yes\n')
    server = [
        "--base-url",
        model.url,
        "--engine=vllm",
        "--tokenizer",
        tokenizers["stable"],
        "--json",
    ]
    agent = ["--harness=bash", "--runtime=subprocess"]
    assert (
        json.loads(run(bin / "rollmesh", "eval", "qa.csv", *server, *agent).stdout)["reward_mean"]
        == 1
    )
    assert json.loads(run(bin / "rollmesh", "eval", "arithmetic", *server).stdout)["scored"] == 100
    with subprocess.Popen([bin / "rollmesh", "view"], cwd=tmp_path, stdout=subprocess.PIPE) as view:
        with httpx.Client(follow_redirects=True, trust_env=False) as browser:
            page = browser.get(view.stdout.readline().decode().strip())
            style = browser.get(page.url.join("static/style.css"))
        view.terminate()
    assert "qa.csv" in page.text and style.is_success
    assert run(bin / "python", "-c", "import rollmesh_client, rollmesh.testing").returncode == 0
    listed = run(bin / "rollmesh", "list").stdout
    assert "grayscale-interception" in listed and "does not load" not in listed
    assert run(bin / "rollmesh", "init", "word-games").returncode == 0
    assert run(bin / "pip", "install", "./word-games").returncode == 0
    assert "20 of 20 valid" in run(bin / "rollmesh", "validate", "word-games").stdout
    refused = run(bin / "rollmesh", "eval", "arithmetic", "-m", "local:any")
    assert refused.returncode == 2 and 'pip install "rollmesh[local]"' in refused.stderr
