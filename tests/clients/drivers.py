"""Each client as a real process, which a test drives over its standard streams.

The process gets its client's options as JSON in its argument, and one command on each line of its
input. It answers with a line for each item, and then one that is empty or has an error. Requests
and items are serialized messages in base64; a group is the WatchResponse that would hold all of it.
"""

import base64
import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

import grpc

from rollmesh import v1 as pb

ROOT = Path(__file__).parents[2]
GO = ROOT / ".venv-go/bin/go"
CODES = {code.value[0]: code for code in grpc.StatusCode}
COMMANDS = {
    "create": (pb.RunConfig, pb.Run),
    "update": (pb.UpdateRunRequest, pb.Run),
    "submit": (pb.SubmitRequest, None),
    "ack": (pb.AckRequest, None),
    "tasks": (pb.ListTasksRequest, pb.Task),
    "events": (pb.WatchRequest, pb.Event),
    "groups": (pb.WatchRequest, pb.WatchResponse),
}


@dataclass
class Programs:
    driver: list
    example: list


class Failed(Exception):
    def __init__(self, error, code=None):
        super().__init__(error)
        self.code = CODES.get(code)


class Driver:
    def __init__(self, argv, env, options):
        self.run_id = ""
        self.process = subprocess.Popen(
            [*argv, json.dumps(options)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | env,
        )

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        with self.process:
            self.process.kill()

    def start(self, do, stop_after=0, stop_by="break", **fields):
        """Sends a command at once, and returns an iterator over its items."""
        request_type, item_type = COMMANDS[do]
        request = base64.b64encode(request_type(**fields).SerializeToString()).decode()
        command = {"do": do, "run": self.run_id, "request": request}
        command |= {"stopAfter": stop_after, "stopBy": stop_by}
        print(json.dumps(command), file=self.process.stdin, flush=True)
        return self._items(item_type)

    def do(self, do, **fields):
        return list(self.start(do, **fields))

    def create(self, **config):
        (run,) = self.do("create", **config)
        self.run_id = run.id
        return run

    def _items(self, item_type):
        while line := json.loads(self.process.stdout.readline()):
            if "error" in line:
                raise Failed(**line)
            yield item_type.FromString(base64.b64decode(line["item"]))
