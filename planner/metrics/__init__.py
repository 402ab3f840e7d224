"""What the gateway, the workers and the link agents reported, and how an objective is read from it."""
