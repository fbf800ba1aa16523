"""One contender on one workload: a baseline run and a full run, both checked."""

import shutil
import sys
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from benchmarks.contenders import OUTPUT, Contender
from benchmarks.measure import LIMIT_SECONDS, Measurement, measure
from benchmarks.mock_model import OUTPUT_BYTES, MockModel, serve_mock_model
from benchmarks.workloads import Workload
from benchmarks.workspace import RUNS, TOKENIZER


class InvalidRun(Exception):
    """A contender did not do the work, so its cost means nothing."""


@dataclass(frozen=True)
class Run:
    cost: Measurement
    folder: Path
    disk_bytes: int


@dataclass(frozen=True)
class Trial:
    contender: Contender
    workload: Workload
    baseline: Run
    full: Run

    @property
    def cpu_ms_per_call(self) -> float:
        return self._ms_per_call(self.full.cost.cpu_seconds - self.baseline.cost.cpu_seconds)

    @property
    def ms_per_call_by_role(self) -> dict[str, float]:
        """Of the contender's own processes."""
        seconds = defaultdict[str, float](float)
        for sign, run in ((1, self.full), (-1, self.baseline)):
            for process in run.cost.processes:
                if role := self.contender.role(process.argv):
                    seconds[role] += sign * process.cpu_seconds
        return {role: self._ms_per_call(extra) for role, extra in seconds.items()}

    def _ms_per_call(self, extra_seconds: float) -> float:
        """Shares seconds that the full run spent beyond the baseline among its extra calls."""
        extra_calls = self.workload.model_calls - self.workload.baseline.model_calls
        return 1000 * extra_seconds / extra_calls


def run_trial(contender: Contender, workload: Workload) -> Trial:
    baseline = run_once(contender, workload.baseline)
    return Trial(contender, workload, baseline, run_once(contender, workload))


def run_once(contender: Contender, workload: Workload, on_call: Callable[[], object] = bool) -> Run:
    folder = RUNS / f"{workload.name}-{contender.name}"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    with serve_mock_model(TOKENIZER) as model:
        model.on_call = on_call
        if workload.is_held:
            model.hold_at, model.release_at = 0, workload.episodes
        cost = measure(contender.command(workload, model.base_url, folder), folder)
    for process in cost.leaked:
        print(
            f"{contender.name} left this running after {workload.name}: {process}", file=sys.stderr
        )

    fault = _fault(workload, cost, model)
    if fault or not contender.solved(folder):
        fault = fault or "did not score every episode with reward 1"
        raise InvalidRun(f"On {workload.name}, {contender.name} {fault}. See {folder}.")
    files = [path for path in (folder / OUTPUT).rglob("*") if path.is_file()]
    return Run(cost, folder, disk_bytes=sum(file.stat().st_size for file in files))


def _fault(workload: Workload, cost: Measurement, model: MockModel) -> str | None:
    if cost.exit_code is None:
        return f"did not end within {LIMIT_SECONDS:g} s"
    if cost.exit_code:
        return f"exited with status {cost.exit_code}"
    if model.requests != workload.model_calls:
        return f"called the model {model.requests} times, not {workload.model_calls}"
    if model.largest_request_bytes < workload.commands * OUTPUT_BYTES:
        return "did not show the model its commands' output"
    return None
