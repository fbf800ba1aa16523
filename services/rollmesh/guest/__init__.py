"""The small program that is process 1 of every isolated sandbox, and acts for the runtime there.

It brings its own Python (see kit.py), so it uses only the standard library, and imports siblings
relatively. Each import delays every sandbox, so it leaves what it can until it is needed, and does
without `typing`, `pathlib` and `signal` (whose enums take a fifth of the time to start).
"""
