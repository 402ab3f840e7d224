"""How many workers each role has: the planner's moves within the bounds of the cluster file."""
