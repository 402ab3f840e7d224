"""Link policy, and the agent that holds it with Linux tc."""
