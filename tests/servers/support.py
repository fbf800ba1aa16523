"""The projects' real servers, each in an environment of its own, and scripted models."""

import asyncio
import json
import os
import subprocess
import threading
import urllib.request
from pathlib import Path

import pytest

from rollmesh import v1 as pb
from rollmesh.core.errors import InputError
from rollmesh.runtime import bundles
from rollmesh.testing import Answer
from tests.support.runs import play_all

PACKAGES = {
    "openenv": "openenv==0.10.0",
    "openreward": "openreward==0.1.167",
    "nemo-gym": "nemo-gym==0.4.0",
}
OFFLINE = {
    "GRADIO_ANALYTICS_ENABLED": "False",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "FASTMCP_CHECK_FOR_UPDATES": "off",
    "OPENREWARD_DISABLE_UPDATE_CHECK": "1",
    "OTEL_SDK_DISABLED": "true",
    "RAY_USAGE_STATS_ENABLED": "0",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "WANDB_MODE": "disabled",
}


class Host:
    """Runs a file of hosts/ on loopback."""

    def __init__(self, python, project, folder):
        self._script = Path(__file__).with_name("hosts") / f"{project.replace('-', '_')}_host.py"
        self.python, self.folder, self.port = python, folder, 0

    @classmethod
    async def of(cls, project, folder):
        bundle = pb.Bundle(name=project, conda=["python=3.12"], pip=[PACKAGES[project]])
        return cls(await bundles.installed(bundle) / "bin/python", project, folder)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exception):
        self.kill()

    def start(self):
        log, env = self.folder / "log", OFFLINE | {"HOME": str(self.folder), "PATH": os.defpath}
        with log.open("a") as errors:
            self._process = subprocess.Popen(
                [self.python, "-s", self._script, str(self.port)],
                cwd=self.folder,
                env=env,
                stdout=subprocess.PIPE,
                stderr=errors,
            )
        port = self._process.stdout.readline()
        assert port, log.read_text()
        self.port = int(port)
        self.url = f"http://127.0.0.1:{self.port}"

    def revive(self):
        if self._process.poll() is not None:
            self.start()

    def kill(self):
        with self._process:
            self._process.kill()

    def notes(self):
        """What its environments have noted."""
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            f"{self.url}/notes"
        ) as answer:
            return json.load(answer)


def in_turn(*replies):
    return lambda call: replies[min(call.turn, len(replies) - 1)]


def use(name, **arguments):
    return Answer(tool_calls=[(name, json.dumps(arguments))])


def together(*answers):
    return Answer(tool_calls=[call for answer in answers for call in answer.tool_calls])


class Held:
    """A script that keeps one turn's replies back until it is told."""

    def __init__(self, script, turn=0):
        self._script, self._turn = script, turn
        self.reached, self.go = threading.Event(), threading.Event()

    async def __call__(self, call):
        if call.turn == self._turn:
            self.reached.set()
            while not self.go.is_set():
                await asyncio.sleep(0.02)
        return self._script(call)


def tasks_of(run, count=1, **options):
    return list(run.tasks(limit=count, **options))


def play_first(run, size=1):
    return play_all(run, tasks_of(run), size)[0]


def endings(run):
    return [event.episode_ended for event in run.events(kinds=["episode_ended"], until_idle=True)]


def assert_broken(ended, text):
    assert ended.status == pb.STATUS_FAILED, ended
    assert text in ended.failure.message
    assert not any(each.HasField("reward") for each in (ended, *ended.traces))


def complaint_of(action):
    with pytest.raises(InputError) as raised:
        action()
    return str(raised.value)
