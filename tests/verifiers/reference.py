"""Runs verifiers' own `vf-eval` on the script. Start it through offline.py."""

import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

from aiohttp import web

from rollmesh.testing import FakeModel
from tests.verifiers.script import asked, script


class StreamingModel(FakeModel):
    """Their harness only streams, so it gets each reply as one chunk."""

    async def _generate(self, api, request):
        async def body():
            return {k: v for k, v in (await request.json()).items() if not k.startswith("stream")}

        whole = await super()._generate(api, SimpleNamespace(json=body, headers=request.headers))
        chunk = json.loads(whole.text) | {"object": "chat.completion.chunk"}
        (choice,) = chunk["choices"]
        choice["delta"] = choice.pop("message")
        for index, call in enumerate(choice["delta"]["tool_calls"]):
            call["index"] = index
        events = f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n"
        return web.Response(text=events, content_type="text/event-stream")


def main(environment, folder, env):
    with StreamingModel(script) as model:
        config = {
            "env": env,
            "model": "fake",
            "client": {"base_url": model.url, "api_key_var": "DUMMY_KEY"},
            "push": False,
            "rich": None,
            "output_dir": str(folder),
            "run": {"name": "run"},
        }
        (folder / "eval.json").write_text(json.dumps(config))
        argv = [environment / "bin/vf-eval", "@", folder / "eval.json", "--no-push"]
        variables = {"DUMMY_KEY": "dummy", "UV_PYTHON": str(Path(sys.executable).resolve())}
        subprocess.run(argv, env=os.environ | variables, cwd=folder, check=True)
    (folder / "asked.json").write_text(json.dumps(asked(model.calls)))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), json.loads(sys.argv[3]))
