"""The small tuned model: its network, its training sentences and the command that rebuilds it."""
