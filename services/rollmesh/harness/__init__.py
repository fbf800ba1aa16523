"""Runs one agent on one prompt."""
