"""Lists tasks, and holds the task object of each live episode."""
