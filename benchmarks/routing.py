"""What gigabytes of routed experts do to the coordinator: its disk, memory and health checks."""

import base64
import io
import multiprocessing
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection
from pathlib import Path
from statistics import quantiles
from tempfile import TemporaryDirectory

import grpc
import numpy as np
import psutil
from grpc_health.v1 import health_pb2, health_pb2_grpc

from benchmarks.tables import rounded, table
from rollmesh.testing import Answer, Call, FakeModel, write_tokenizer
from rollmesh_client import Client

EPISODES = 16
TOKENS_PER_TURN = 3000
LAYERS, CHOICES = 48, 8
CHECK_INTERVAL_SECONDS = 0.01
_COLUMNS = ["turns", "experts, GB", "store, GB", "memory, GB", "health p99, ms", "health max, ms"]


def answer(call: Call) -> Answer:
    def add_experts(choice: dict[str, object]) -> None:
        rows = len(call.prompt_ids) + len(call.sampled_ids) - 1
        rows -= call.body["sampling_params"]["routed_experts_prompt_start"]
        np.save(file := io.BytesIO(), np.ones((rows, LAYERS, CHOICES), np.int32))
        choice["routed_experts"] = base64.b64encode(file.getvalue()).decode()

    return Answer("1", edit=add_experts)


def watch_over(address: str, pid: int, parent: Connection) -> None:
    """In a process of its own, so that it never waits for the benchmark's own work."""
    stub, waits, memory = health_pb2_grpc.HealthStub(grpc.insecure_channel(address)), [], 0
    stub.Check(health_pb2.HealthCheckRequest())
    parent.send("ready")
    while not parent.poll(CHECK_INTERVAL_SECONDS):
        began = time.perf_counter()
        stub.Check(health_pb2.HealthCheckRequest())
        waits.append(1000 * (time.perf_counter() - began))
        memory = max(memory, psutil.Process(pid).memory_info().rss)
    parent.send([memory / 1e9, quantiles(waits, n=100, method="inclusive")[-1], max(waits)])


@contextmanager
def served(address: str, store: Path) -> Iterator[int]:
    """Gives the coordinator's process id."""
    argv = [sys.executable, "-m", "rollmesh", "serve", f"--listen={address}", f"--store={store}"]
    with subprocess.Popen(argv, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout and process.stdout.readline()
            children = psutil.Process(process.pid).children()
            yield next(c.pid for c in children if '"service": "coordinator"' in c.cmdline()[-2])
        finally:
            process.terminate()


def measure(turns: int, folder: Path) -> list[str]:
    address, tokenizer = f"unix:{folder}/coordinator", write_tokenizer(folder / "tokenizer")
    text = " ".join(["hello"] * TOKENS_PER_TURN)
    row = {"prompt": text, "follow_ups": [text] * (turns - 1), "answer": 1}
    spawn = multiprocessing.get_context("spawn")
    ours, theirs = spawn.Pipe()
    with served(address, folder / "store") as pid, FakeModel(answer, tokenizer) as fake:
        spawn.Process(target=watch_over, args=(address, pid, theirs), daemon=True).start()
        model: dict[str, object] = {
            "name": "fake",
            "engine": "vllm",
            "endpoints": [fake.url],
            "skip_check": True,
        }
        model |= {"tokenizer": str(tokenizer), "routed_experts": True}
        with Client(address) as client:
            run = client.create_run(taskset="arithmetic", model=model)
            ours.recv()
            run.submit([row] * 2, group_size=EPISODES // 2)
            samples = (sample for group in run.groups(until_idle=True) for sample in group.samples)
            sizes = [s.routed_experts.nbytes for s in samples if s.routed_experts is not None]
        assert len(sizes) == EPISODES
        ours.send("stop")
        figures = ours.recv()
    stored = sum(file.stat().st_size for file in (folder / "store").iterdir())
    return [str(turns), *map(rounded, [sum(sizes) / 1e9, stored / 1e9, *figures])]


if __name__ == "__main__":
    rows = []
    for turns in (10, 20):
        with TemporaryDirectory() as scratch:
            rows.append(measure(turns, Path(scratch)))
    print(table([_COLUMNS, *rows]))
