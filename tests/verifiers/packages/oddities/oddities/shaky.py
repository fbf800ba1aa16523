import contextlib
import os

import verifiers.v1 as vf


class Shaky(vf.Toolset[vf.ToolsetConfig]):
    async def setup_task(self, task) -> None:
        if task.prompt == "start":
            raise OSError("no database")

    @vf.tool
    def poke(self, how: str) -> str:
        """Goes wrong."""
        if how == "exit":
            os._exit(3)
        with contextlib.suppress(Exception):
            vf.resolve_client(vf.EvalClientConfig(api_key_var="DUMMY_KEY"))  # which sends nothing
        return "fine"


if __name__ == "__main__":
    Shaky.run()
