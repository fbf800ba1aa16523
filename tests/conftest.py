import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_token(tmp_path_factory):
    """Tests never read or write the user's own token."""
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("ROLLMESH_TOKEN", raising=False)
        patch.delenv("OPENAI_API_KEY", raising=False)
        patch.setenv("ROLLMESH_TOKEN_FILE", str(tmp_path_factory.mktemp("config") / "token"))
        yield
