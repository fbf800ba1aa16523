"""The words that every service shares. Nothing here talks to another process."""
