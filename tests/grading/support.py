import json
from pathlib import Path

TASKS = str(Path(__file__).with_name("tasks.py"))


def case_in(question):
    return json.JSONDecoder().raw_decode(question)[0]


def ruling(call, is_met):
    """A judge's verdict lines. `is_met` is given each criterion's text."""
    criteria = case_in(call.prompt)["criteria"]
    return "\n".join(f"{key}: {'YES' if is_met(text) else 'NO'}" for key, text in criteria.items())


def by_reference(call):
    case = case_in(call.prompt)
    return ruling(call, lambda _: any(each in case["reply"] for each in case["references"]))


def script(model, policy, judge):
    """One server plays both, for a run whose judge is named "judge"."""
    model.script = lambda call: (judge if call.body.get("model") == "judge" else policy)(call)


def judge_calls(model):
    return [call for call in model.calls if call.body.get("model") == "judge"]
