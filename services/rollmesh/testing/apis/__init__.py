"""The fake model's APIs. They share no code with dialects and engines, so as to test them."""
