import json
import socket
import urllib.request
from collections import Counter

import pytest
from prometheus_client.parser import text_string_to_metric_families

from rollmesh_client import Client
from tests.support.cluster import eventually, in_background, rollmesh
from tests.support.runs import bash

TASKS = """
import logging, pathlib, time
import rollmesh as rm
class Noisy(rm.Task):
    async def setup(self, sandbox):
        logging.warning("setting up")
    @rm.reward
    def mark(self, trace):
        logging.warning('two\\nlines and a "quote"')
        while pathlib.Path(__file__).with_name("hold").exists():
            time.sleep(0.02)
        return 1 / (self.prompt == "good")
@rm.taskset
def noisy(): return [Noisy(prompt="good"), Noisy(prompt="bad")]
"""


def scrape(port):
    """By name and labels' values, such as "episodes_total scored"."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://127.0.0.1:{port}/metrics") as page:
        families = text_string_to_metric_families(page.read().decode())
    return {
        " ".join([sample.name.removeprefix("rollmesh_"), *sample.labels.values()]): sample.value
        for family in families
        for sample in family.samples
    }


def free_ports(count):
    """The first of so many in a row, below those that the system hands out."""

    def is_free(port):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) != 0

    return next(p for p in range(19400, 20000, 10) if all(map(is_free, range(p, p + count))))


def test_metrics_and_json_logs_agree_with_the_events(model, tmp_path):
    (tmp_path / "noisy.py").write_text(TASKS)
    (tmp_path / "hold").touch()
    model.script = lambda call: "Done." if call.turn else bash("true")
    port = free_ports(5)
    flags = ["--listen=127.0.0.1:0", f"--metrics=127.0.0.1:{port}", "--json-logs", "--capacity=3"]
    with (
        (tmp_path / "log").open("w") as log,
        in_background("serve", *flags, cwd=tmp_path, stderr=log) as process,
        Client(process.stdout.readline().split()[-1]) as client,
    ):
        run = client.create_run(
            "seen",
            taskset=str(tmp_path / "noisy.py"),
            model={"endpoints": [model.url]},
            harness="bash",
            runtime="subprocess",
            concurrency=4,
        )
        run.submit(list(run.tasks()), 3)
        eventually(lambda: scrape(port + 4)["in_use jobs"])
        assert (
            scrape(port).items()
            >= {"episodes_running": 4, "run_episodes seen unfinished": 6}.items()
        )
        eventually(lambda: scrape(port + 1)["in_use sandboxes"] == 3)
        eventually(lambda: scrape(port)["waiting_for_room runtime"] == 1)
        (tmp_path / "hold").unlink()
        events = list(run.events(until_idle=True))
        eventually(lambda: scrape(port + 1)["in_use sandboxes"] == 0)
        pages = [scrape(port + number) for number in range(5)]
        process.terminate()

    calls = [event.call for event in events if event.HasField("call")]
    endings = [event for event in events if event.HasField("episode_ended")]
    expected = {
        "episodes_total scored": 3,
        "episodes_total failed": 3,
        "run_episodes seen scored": 3,
        "run_episodes seen unfinished": 0,
        "failed_attempts_total task": 3,
        "episodes_running": 0,
        "model_calls_total": 12,
        "tokens_total prompt": sum(call.usage.prompt_tokens for call in calls),
        "tokens_total completion": sum(call.usage.completion_tokens for call in calls),
        "phase_seconds_sum scoring": pytest.approx(
            sum(event.episode_ended.timing.scoring for event in endings)
        ),
    }
    assert {name: pages[0][name] for name in expected} == expected
    assert expected["tokens_total completion"] > 0
    assert all(page["event_loop_lag_seconds_count"] > 0 for page in pages)

    lines = list(map(json.loads, (tmp_path / "log").read_text().splitlines()))
    assert Counter((line["service"], line["run"], line["episode"]) for line in lines) == {
        (service, "seen", event.episode_id): 1
        for event in endings
        for service in ("taskset", "scoring", "coordinator")
    }
    outcomes = Counter((line.get("status"), line.get("reward"), line.get("kind")) for line in lines)
    assert (outcomes["scored", 1, None], outcomes["failed", None, "task"]) == (3, 3)


def test_a_bad_address_for_metrics_is_refused(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        in_use = f"127.0.0.1:{taken.getsockname()[1]}"
        for address, complaint in (("9400", "HOST:PORT"), (in_use, "already in use")):
            ran = rollmesh("serve", "scoring", f"--listen=unix:{tmp_path}/s", "--metrics", address)
            assert ran.returncode == 2 and complaint in ran.stderr
