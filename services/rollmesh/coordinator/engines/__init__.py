"""Our clients for model servers."""
