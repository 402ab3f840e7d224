"""The one client for language models. The planner and the translator both ask through it."""
