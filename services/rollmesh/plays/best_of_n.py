import pydantic

import rollmesh as rm


class BestOfN(rm.Play):
    """Several agents try the task at once. Each keeps its own reward, and the best is marked."""

    n: int = pydantic.Field(default=4, ge=1, le=1024)

    async def play(self, task: rm.Task, agents: rm.Agents) -> None:
        traces = await agents.agent.run_many(self.n, task)
        best = max(traces, key=lambda trace: trace.reward)
        for trace in traces:
            trace.record_metric("is_best", trace is best)
            trace.record_metric("best_reward", best.reward)
