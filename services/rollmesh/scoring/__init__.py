"""Computes rewards and metrics from a task, a trace and perhaps a sandbox."""
