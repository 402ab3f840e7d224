"""The cluster file."""
