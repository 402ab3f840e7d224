"""What is wanted: intents, the cluster file, units, conflicts, statuses and plain language."""
