"""Runs users' code in worker processes, under a supervisor that it cannot freeze."""
