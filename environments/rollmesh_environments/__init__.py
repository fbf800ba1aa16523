"""Example tasksets, installed with rollmesh."""
