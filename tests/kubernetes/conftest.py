import os
import secrets

import pytest

from tests.kubernetes.lab import Namespace


@pytest.fixture(scope="module", autouse=True)
def no_other_cluster():
    """Nothing falls back on the user's own kubeconfig or settings."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KUBECONFIG", os.devnull)
        for name in [name for name in os.environ if name.startswith("ROLLMESH_KUBERNETES_")]:
            patch.delenv(name)
        yield


@pytest.fixture(scope="module")
def namespace(tmp_path_factory):
    with Namespace(tmp_path_factory.mktemp("kubernetes")) as namespace:
        yield namespace


@pytest.fixture
def owner():
    return f"test-{secrets.token_hex(4)}"
