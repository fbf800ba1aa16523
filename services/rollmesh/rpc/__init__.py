"""Serving, connecting and authenticating, the same way for every service."""
