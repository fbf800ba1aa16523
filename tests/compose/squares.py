"""The taskset that the stack's tests mount. Full marks take one sandbox from setup to reward."""

import rollmesh as rm


class Square(rm.Task):
    number: int
    prompt: str = "Write the square of the file `number` to the file `square`."

    async def setup(self, sandbox: rm.Sandbox):
        await sandbox.write("number", str(self.number))

    @rm.reward
    async def correct(self, sandbox: rm.Sandbox) -> bool:
        return (await sandbox.exec("cat square")).stdout.strip() == str(self.number**2)


@rm.taskset
def squares():
    for number in range(2, 5):
        yield Square(number=number)
