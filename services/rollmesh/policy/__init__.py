"""Serves a Hugging Face model as a PolicyService."""
