"""The commands of one sandbox that nobody waits for."""

from collections.abc import Mapping
from contextlib import closing

from rollmesh import v1 as pb
from rollmesh.core.background import Background
from rollmesh.core.errors import InputError, RollmeshError
from rollmesh.core.masking import Mask
from rollmesh.runtime.backend import Process, Sandbox

MAX_COMMANDS = 256
TAIL_BYTES = 8192


class Spawned:
    def __init__(self) -> None:
        self._states: list[pb.PollResponse] = []
        self._errors: dict[int, RollmeshError] = {}
        self._background = Background()

    async def start(self, sandbox: Sandbox, command: pb.Command, secrets: Mapping[str, str]) -> int:
        if len(self._states) >= MAX_COMMANDS:
            raise InputError(f"A sandbox may spawn {MAX_COMMANDS} commands.")
        command.merge_stderr = command.no_stdin = True
        process = await sandbox.start(command)
        self._states.append(pb.PollResponse())
        self._background.spawn(self._follow(process, len(self._states), Mask(secrets)))
        return len(self._states)

    def poll(self, number: int) -> pb.PollResponse:
        if not 0 < number <= len(self._states):
            raise InputError(f"The sandbox has spawned no command with the number {number}.")
        if number in self._errors:
            raise self._errors[number]
        return self._states[number - 1]

    async def close(self) -> None:
        await self._background.close()

    async def _follow(self, process: Process, number: int, mask: Mask) -> None:
        state = self._states[number - 1]
        with closing(process):
            while not state.HasField("exit"):
                try:
                    output = await process.read()
                except RollmeshError as error:
                    self._errors[number] = error
                    return
                shown = mask.apply(output.stdout + output.stderr, is_last=output.code is not None)
                state = self._states[number - 1] = pb.PollResponse(
                    output=(state.output + shown)[-TAIL_BYTES:],
                    exit=None if output.code is None else pb.Exit(code=output.code),
                )
