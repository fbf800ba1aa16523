import gc
import signal

import pytest

pytest.register_assert_rewrite("tests.support")

from hypothesis import HealthCheck, settings

from rollmesh.testing import FakeModel, write_tokenizer
from tests.support.cluster import Cluster
from tests.support.runs import TASKS, obedient
from tests.support.templates import TEMPLATES

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail if any test is skipped")
    parser.addoption("--postgres", action="store_true", help="store clusters' runs in PostgreSQL")


def pytest_configure(config):
    Cluster.on_postgres = config.getoption("--postgres")
    # A shell's background job ignores Ctrl-C, and so would the commands that tests interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_finish():
    # Or each full collection would walk torch and the SDKs, and stall the fake model meanwhile.
    gc.freeze()


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")  # a worker has none
    if reporter and reporter.stats.get("skipped") and session.config.getoption("--no-skips"):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


@pytest.fixture(scope="session", autouse=True)
def private_token(tmp_path_factory):
    """Tests never read or write the user's own token."""
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("ROLLMESH_TOKEN", raising=False)
        patch.delenv("OPENAI_API_KEY", raising=False)
        patch.delenv("ANTHROPIC_API_KEY", raising=False)
        patch.setenv("ROLLMESH_TOKEN_FILE", str(tmp_path_factory.mktemp("config") / "token"))
        yield


@pytest.fixture(scope="session")
def cluster(private_token):
    """Shared, so a test that harms a service starts a cluster of its own."""
    with Cluster() as cluster:
        yield cluster


@pytest.fixture(scope="session")
def tokenizers(tmp_path_factory):
    """A tokenizer's folder for each kind of template."""
    return {
        kind: write_tokenizer(tmp_path_factory.mktemp(kind), template)
        for kind, template in TEMPLATES.items()
    }


@pytest.fixture
def model(tokenizers):
    with FakeModel(obedient, tokenizers["stable"]) as model:
        yield model


@pytest.fixture
def new_run(cluster, model, tokenizers):
    """Makes runs of the test tasks on the fake model, with tokens unless told otherwise."""
    runs = []

    def new_run(template="stable", engine="vllm", **settings):
        server = {"name": "fake", "engine": engine, "endpoints": [model.url]}
        if engine not in ("chat", "responses", "anthropic"):
            server["tokenizer"] = str(tokenizers[template])
        settings = {"taskset": TASKS} | settings | {"model": server | settings.get("model", {})}
        runs.append(cluster.client.create_run(**settings))
        return runs[-1]

    yield new_run
    for run in runs:
        run.cancel_all()
