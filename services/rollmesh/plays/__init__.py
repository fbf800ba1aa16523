"""The built-in ways to play, which suit any task."""
