"""What the planner works on: the cluster, its intents, plans, and the configuration that they add up to."""
