"""One turn, with a reward that needs signals."""

import verifiers.v1 as vf

__all__ = ["SumsTaskset"]

ROWS = [("1/4 + 1/4", r"\frac{1}{2}"), ("2 + 2", "4"), ("3 + 4", "7"), ("5 + 5", "10")]


class SumData(vf.TaskData):
    answer: str


class SumTask(vf.Task[SumData]):
    @vf.reward(weight=0.8)
    async def correct(self, trace: vf.Trace) -> float:
        return vf.verify_boxed_math_answer(trace.last_reply, self.data.answer)

    @vf.reward(weight=0.1)
    async def style(self, trace: vf.Trace) -> dict[str, float]:
        return {"boxed": "\\boxed" in trace.last_reply, "whole": not trace.is_truncated}

    @vf.metric
    async def shape(self, task: SumData, trace: vf.Trace) -> dict[str, float]:
        return {"idx": task.idx, "messages": len(trace.messages), "out": trace.num_output_tokens}


class SumsConfig(vf.TasksetConfig):
    num_tasks: int = 4


class SumsTaskset(vf.Taskset[SumTask, SumsConfig]):
    def load(self) -> list[SumTask]:
        return [
            SumTask(
                SumData(prompt=f"What is {sum}?", system_prompt="Box it.", answer=answer),
                self.config.task,
            )
            for sum, answer in ROWS[: self.config.num_tasks]
        ]
