"""What the benchmark installs, where it lies, and the environment that contenders run in."""

import compileall
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PEER_SOURCE = ROOT / "benchmarks/peer"
RUNS = ROOT / "runs/bench"

_INSTALLED = ROOT / ".venv-bench"
PEER_VENV = _INSTALLED / "peer"
TOKENIZER = _INSTALLED / "tokenizer"
_HOME = _INSTALLED / "home"
_UV = _HOME / ".local/bin/uv"  # where the peer looks, before it tries to download one
_PYTHON = Path(sys.executable).resolve()

_PRIVATE = {"HOME": str(_HOME), "UV_PYTHON": str(_PYTHON), "UV_COMPILE_BYTECODE": "1"}
# Nothing else is inherited: no keys, no proxies, and no switches that slow Python down.
ENVIRONMENT = _PRIVATE | {
    "PATH": os.environ["PATH"],
    "LANG": "C.UTF-8",
    "HF_HUB_OFFLINE": "1",
    "OPENAI_API_KEY": "dummy",
}


def prepare(*, with_peer: bool) -> None:
    """Does only what has not been done before. Nothing after this needs the network."""
    # An editable install has no bytecode yet, and the peer's is compiled as it is installed.
    for source in ("services", "clients/python"):
        compileall.compile_dir(ROOT / source, quiet=1)
    if not (TOKENIZER / "tokenizer_config.json").exists():
        _run(sys.executable, "-m", "benchmarks.tokenizer", TOKENIZER)
    if with_peer:
        _install_peer()


def _install_peer() -> None:
    wanted, installed = PEER_SOURCE / "requirements.txt", PEER_VENV / "requirements.txt"
    if installed.exists() and installed.read_text() == wanted.read_text():
        return
    print(f"Installing the peer in {PEER_VENV}", file=sys.stderr)
    python = PEER_VENV / "bin/python"
    if not _UV.exists():
        _run(sys.executable, "-m", "pip", "install", "--quiet", "--target", _HOME / ".local", "uv")
    _run(_UV, "venv", "--quiet", "--clear", "--python", _PYTHON, PEER_VENV)
    _run(_UV, "pip", "install", "--quiet", "--compile-bytecode", "--python", python, "-r", wanted)
    _run(python, PEER_SOURCE / "install_agent.py", **_PRIVATE)
    installed.write_text(wanted.read_text())


def _run(*argv: str | Path, **variables: str) -> None:
    subprocess.run(argv, cwd=ROOT, env=os.environ | variables, check=True)
