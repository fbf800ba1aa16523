"""Two agents who talk, with rewards that depend on both."""

import verifiers.v1 as vf

__all__ = ["QuestionsEnv", "QuestionsTaskset"]


class SecretData(vf.TaskData):
    secret: str


class SecretTask(vf.Task[SecretData]):
    @vf.reward
    async def named_it(self, trace: vf.Trace) -> float:
        return float(self.data.secret in trace.last_reply)


class QuestionsTaskset(vf.Taskset[SecretTask]):
    def load(self) -> list[SecretTask]:
        return [
            SecretTask(SecretData(prompt="Guess my word.", secret=secret), self.config.task)
            for secret in ("otter", "heron", "lichen")
        ]


class QuestionsConfig(vf.EnvConfig):
    guesser: vf.AgentConfig = vf.AgentConfig(harness={"id": "null"}, max_turns=3)
    keeper: vf.AgentConfig = vf.AgentConfig(harness={"id": "null"})
    train_keeper: bool = True


class QuestionsEnv(vf.Env[QuestionsConfig]):
    async def setup(self, agents: vf.Agents) -> None:
        agents.keeper.trainable = self.config.train_keeper

    async def run(self, task: SecretTask, agents: vf.Agents) -> None:
        keeping = vf.Task(vf.TaskData(system_prompt=f"Your word is {task.data.secret}."))
        async with (
            agents.guesser.interaction(task) as guesser,
            agents.keeper.interaction(keeping) as keeper,
        ):
            guess = await guesser.turn()
            while not guess.terminated and task.data.secret not in guess.last_reply:
                hint = await keeper.turn(guess.last_reply)
                guess = await guesser.turn(hint.last_reply)

    async def finalize(self, task: SecretTask, episode: vf.Episode) -> None:
        keeper, guesser = episode.traces
        guesser.record_reward("questions", keeper.num_turns, weight=-0.1)
        if not guesser.rewards["named_it"].score:
            keeper.record_reward("kept_it", 1)
        for trace in episode.traces:
            trace.info |= {"transcript": trace.transcript, "stop": trace.stop_condition}
