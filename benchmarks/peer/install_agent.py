"""Install what the stock harnesses' program imports, which they otherwise do in mid-run."""

import asyncio
import subprocess
from pathlib import Path

from verifiers.v1.harnesses.utils.launch import CHAT_PROGRAM_SOURCE
from verifiers.v1.runtimes.subprocess import SubprocessConfig, SubprocessRuntime


async def install_agent() -> None:
    runtime = SubprocessRuntime(SubprocessConfig())
    await runtime.start()
    try:
        _, script = await runtime.prepare_uv_script(CHAT_PROGRAM_SOURCE, activate=False)
    finally:
        await runtime.stop()
    # Without a lock file, every run asks the package index about the script again.
    uv = Path.home() / ".local/bin/uv"
    for verb in ("lock", "sync"):
        subprocess.run([uv, verb, "--quiet", "--no-config", "--script", script], check=True)


if __name__ == "__main__":
    asyncio.run(install_agent())
