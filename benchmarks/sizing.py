"""What each service costs, with tokens and PostgreSQL: the figures of docs/reference/sizing.md."""

import resource
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from benchmarks import workspace
from benchmarks.mock_model import MockModel, serve_mock_model
from benchmarks.postgres import Postgres
from benchmarks.tables import rounded, table
from rollmesh import v1 as pb
from rollmesh.coordinator.store import open_database, open_reader
from rollmesh.coordinator.store.books import open_books
from rollmesh.coordinator.store.commit import Batch, commit
from rollmesh.coordinator.store.rows import Row
from rollmesh.coordinator.store.shares import Standing
from rollmesh_client import Client, Run

Figures = dict[str, float]

PEERS = ("harness", "taskset", "scoring", "runtime")
COMMANDS = 40
CROWD = 5000


class Stack:
    """Each service as a process of its own."""

    def __init__(self, postgres: Postgres, model: MockModel, folder: str, held: ExitStack) -> None:
        self.store, self._model = postgres.new_database(), model
        self._postgres, self._services = psutil.Process(postgres.process.pid), {}
        flags = [f"--store={self.store}", *(f"--{name}=unix:{folder}/{name}" for name in PEERS)]
        for name in ("coordinator", *PEERS):
            argv = [
                sys.executable,
                "-m",
                "rollmesh",
                "serve",
                name,
                f"--listen=unix:{folder}/{name}",
            ]
            argv += flags if name == "coordinator" else [f"--capacity={2 * CROWD}"]
            process = held.enter_context(subprocess.Popen(argv, stdout=subprocess.PIPE))
            held.callback(process.terminate)
            assert process.stdout and process.stdout.readline()
            self._services[name] = psutil.Process(process.pid)
        self._client = held.enter_context(Client(f"unix:{folder}/coordinator"))

    def new_run(self, runtime: str, concurrency: int) -> Run:
        """It has played one episode, so that everything is loaded."""
        model = {"engine": "vllm", "endpoints": [self._model.base_url]}
        run = self._client.create_run(
            taskset=str(Path(__file__).with_name("taskset.py")),
            model=model | {"tokenizer": str(workspace.TOKENIZER)},
            harness="bash",
            runtime=runtime,
            concurrency=concurrency,
        )
        play(run, episodes=1, commands=1)
        return run

    def cpu_ms(self) -> Figures:
        own = {name: sum(sum(p.cpu_times()[:2]) for p in ps) for name, ps in self._trees().items()}
        backends = [self._postgres, *self._postgres.children()]
        own["PostgreSQL"] = sum(sum(each.cpu_times()[:4]) for each in backends)
        return {name: 1000 * seconds for name, seconds in own.items()}

    def memory_kb(self) -> Figures:
        trees = self._trees().items()
        return {name: sum(p.memory_full_info().uss for p in ps) / 1000 for name, ps in trees}

    def store_kb(self) -> Figures:
        with closing(open_database(self.store)) as db:
            return {"store": db.column("SELECT pg_database_size(current_database())")[0] / 1000}

    def _trees(self) -> dict[str, list[psutil.Process]]:
        """With their workers. The runtime's children are sandboxes, and are left out."""
        return {
            name: [process, *(process.children() if name != "runtime" else ())]
            for name, process in self._services.items()
        }


@contextmanager
def started(postgres: Postgres, model: MockModel) -> Iterator[Stack]:
    with TemporaryDirectory() as folder, ExitStack() as held:
        yield Stack(postgres, model, folder, held)


def submit(run: Run, episodes: int, commands: int) -> None:
    size = min(episodes, 8)
    run.submit([{"prompt": f"turns: {commands}\n", "answer": "done"}] * (episodes // size), size)


def play(run: Run, episodes: int, commands: int) -> None:
    before = run.state()
    submit(run, episodes, commands)
    ends = run.events(before.last_seq, kinds=["episode_ended"], until_idle=True)
    assert [end.episode_ended.reward for end in ends] == [1] * episodes


def growth(read: Callable[[], Figures], work: Callable[[], object], per: float) -> Figures:
    before = read()
    work()
    return {name: (value - before[name]) / per for name, value in read().items()}


def measure_work(stack: Stack) -> tuple[dict[str, Figures], Figures]:
    def read() -> Figures:
        return stack.cpu_ms() | stack.store_kb()

    run, calls = stack.new_run("bwrap", concurrency=32), 64 * (COMMANDS + 1)
    short = growth(read, lambda: play(run, 400, 1), per=400)
    after = run.state().last_seq
    long = growth(read, lambda: play(run, 64, COMMANDS), per=calls)
    watch = growth(stack.cpu_ms, lambda: list(run.groups(after, until_idle=True)), per=calls)
    others = {"Store, KB a call": long["store"], **measure_commits(stack.store, run.id, after)}
    return {"ms a short episode": short, "ms a call": long, "ms a call to watch": watch}, others


def measure_commits(store: str, run_id: str, after: int) -> Figures:
    """The time for which a commit has its run's lock, with nothing else running."""
    with open_reader(store) as reader:
        rows = list(map(Row.of, reader.events(run_id, ["node", "call"], after)))
    with closing(open_database(store, writing=True)) as db:
        run = pb.Run(id="commits", config=pb.RunConfig(concurrency=1))
        with open_books(db, run, create=True) as books:
            books.changed()
        own, milliseconds = Standing("benchmark", is_working=True), {}
        for size in (1, 1000):
            began = time.perf_counter()
            for _ in range(50):
                own = commit(db, Batch(run, own, 0, rows[:size], None, "", [], []), 60).own
            milliseconds[size] = 1000 * (time.perf_counter() - began) / 50
    return {f"Commit of {size:,}, ms": each for size, each in milliseconds.items()}


def measure_memory(stack: Stack, model: MockModel, runtime: str, count: int, turn: int) -> Figures:
    """Of each of so many episodes, all of which wait for the model's reply at that turn."""

    def fill() -> None:
        model.hold_at = turn
        submit(run, count, turn)
        while model.held < count:
            assert not run.state().counts.failed
            time.sleep(0.5)

    run = stack.new_run(runtime, count)
    try:
        return growth(stack.memory_kb, fill, per=count)
    finally:
        model.hold_at = None
        run.cancel_all()


def main() -> None:
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    workspace.prepare(with_peer=False)
    with closing(Postgres()) as postgres, serve_mock_model(workspace.TOKENIZER) as model:
        with started(postgres, model) as stack:
            columns, others = measure_work(stack)
        with started(postgres, model) as stack:
            stack.new_run("bwrap", 1)
            columns["MB at rest"] = {name: kb / 1000 for name, kb in stack.memory_kb().items()}
            columns["KB at turn 1"] = measure_memory(stack, model, "subprocess", CROWD, 0)
        with started(postgres, model) as stack:
            deep = measure_memory(stack, model, "bwrap", 160, COMMANDS)
            columns[f"KB at turn {COMMANDS + 1}"] = deep
    others["Tokens at the last turn"] = model.longest_prompt
    rows = [
        [name, *(rounded(each[name]) if name in each else "" for each in columns.values())]
        for name in ("coordinator", *PEERS, "PostgreSQL")
    ]
    print(table([["", *columns], *rows]), end="\n\n")
    print("\n".join(f"{name}: {rounded(value)}" for name, value in others.items()))


if __name__ == "__main__":
    main()
