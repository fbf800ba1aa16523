"""Keys are named, never stored."""

from rollmesh import v1 as pb
from rollmesh.core.seats import models_of

DEFAULT_KEY_VARIABLE = "OPENAI_API_KEY"
ANTHROPIC_KEY_VARIABLE = "ANTHROPIC_API_KEY"
KEY_VARIABLES = (DEFAULT_KEY_VARIABLE, ANTHROPIC_KEY_VARIABLE)
SANDBOX_KEY_VARIABLES = (
    "MODAL_ACCESS_TOKEN",
    "MODAL_OAUTH_JWT_KEY",
    "MODAL_OAUTH_REFRESH_TOKEN",
    "MODAL_TOKEN_ID",
    "MODAL_TOKEN_SECRET",
    "PRIME_API_KEY",
)
"""Those of hosted sandboxes' providers, which are for the runtime service."""


def key_variables(config: pb.RunConfig) -> list[str]:
    return [*KEY_VARIABLES, *(model.api_key_env for model in models_of(config))]
