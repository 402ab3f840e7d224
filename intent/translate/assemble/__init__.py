"""From a checked draft to intents, and back to words."""
