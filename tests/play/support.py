import json
from pathlib import Path

from rollmesh import v1 as pb

TASKS = str(Path(__file__).with_name("tasks.py"))


def row(class_name, **fields):
    return pb.Task(class_name=class_name, data_json=json.dumps(fields))


def rewards(played):
    assert played.ended.status == pb.STATUS_SCORED, played.ended.failure
    return [(t.seat, t.reward if t.HasField("reward") else None) for t in played.ended.traces]
