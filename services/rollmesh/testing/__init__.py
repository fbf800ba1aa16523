"""Fakes for testing tasksets, harnesses and trainers without a model."""
