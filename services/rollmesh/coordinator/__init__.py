"""Admits groups, drives episodes, makes every model call, and logs and streams events."""
