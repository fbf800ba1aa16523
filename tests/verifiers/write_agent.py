"""Writes the program of verifiers' stock harnesses where they look for it, and prints its path."""

import hashlib
from pathlib import Path

from verifiers.v1.harnesses.utils.launch import CHAT_PROGRAM_SOURCE
from verifiers.v1.runtimes import SubprocessRuntime

source = CHAT_PROGRAM_SOURCE.encode()
path = Path(SubprocessRuntime.scripts_dir, f"{hashlib.sha256(source).hexdigest()}.py")
path.parent.mkdir(parents=True, exist_ok=True)
path.write_bytes(source)
print(path)
