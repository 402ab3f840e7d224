"""The control loop, and the life of a plan."""
