"""The pages of `rollmesh view`. They only read."""
