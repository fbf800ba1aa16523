import subprocess
import sys

import rollmesh as rm


def test_every_public_name_loads():
    assert all(getattr(rm, name) is not None for name in rm.__all__)


def test_the_taskset_decorator_outlives_importing_the_taskset_service():
    import rollmesh.taskset.listing  # noqa: F401

    assert callable(rm.taskset)


def test_importing_loads_no_service_and_no_heavy_library():
    code = "import sys, rollmesh, rollmesh_client; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    heavy = {"torch", "transformers", "tokenizers", "aiohttp", "pydantic", "numpy", "rich"}
    services = {"coordinator", "runtime", "harness", "taskset", "scoring", "policy"}
    assert not loaded & (heavy | {f"rollmesh.{name}" for name in services})


def test_the_processes_that_every_evaluation_waits_for_start_without_pydantic():
    modules = ["cli.evaluate", "cli.service", "harness.server", "scoring.server", "taskset.server"]
    code = f"import sys, {', '.join(f'rollmesh.{each}' for each in modules)}; print(*sys.modules)"
    assert b"pydantic" not in subprocess.check_output([sys.executable, "-c", code]).split()
