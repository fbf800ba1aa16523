"""Model keys are named, never stored."""

DEFAULT_KEY_VARIABLE = "OPENAI_API_KEY"
