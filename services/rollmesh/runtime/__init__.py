"""Makes sandboxes, and runs commands and moves files in them."""
