"""`rollmesh export`: one module for each format."""
