"""Tasksets that wrap other projects' tasks. Each is a plugin like any user's."""
