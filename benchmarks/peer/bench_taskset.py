"""The peer's twin of ../taskset.py."""

import verifiers.v1 as vf

__all__ = ["BenchTaskset"]


class BenchData(vf.TaskData):
    answer: str


class BenchTask(vf.Task[BenchData]):
    @vf.reward
    async def exact(self, trace: vf.Trace) -> float:
        return float(trace.last_reply == self.data.answer)


class BenchConfig(vf.TasksetConfig):
    script: str = "echo: done"
    episodes: int = 1


class BenchTaskset(vf.Taskset[BenchTask, BenchConfig]):
    def load(self) -> list[BenchTask]:
        rows = (
            BenchData(idx=index, prompt=f"{self.config.script}\n#{index}", answer="done")
            for index in range(self.config.episodes)
        )
        return [BenchTask(row, self.config.task) for row in rows]
