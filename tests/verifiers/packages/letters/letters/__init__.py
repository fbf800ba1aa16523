import verifiers.v1 as vf

__all__ = ["LettersTaskset"]


class LetterData(vf.TaskData):
    expected: int


class CountLetter(vf.Task[LetterData]):
    @vf.reward(weight=0.9)
    async def correct(self, trace: vf.Trace) -> float:
        return float(trace.last_reply.strip() == str(self.data.expected))

    @vf.reward(weight=0.1)
    async def finished(self, trace: vf.Trace) -> float:
        return float(not trace.is_truncated)


class LettersConfig(vf.TasksetConfig):
    letter: str = "r"


class LettersTaskset(vf.Taskset[CountLetter, LettersConfig]):
    def load(self):
        letter = self.config.letter
        for fruit in ("strawberry", "cherry", "pear"):
            prompt = f"How often is {letter!r} in {fruit!r}?"
            data = LetterData(prompt=prompt, expected=fruit.count(letter))
            yield CountLetter(data, self.config.task)
