"""The renderer for the model families that the `renderers` package knows."""
