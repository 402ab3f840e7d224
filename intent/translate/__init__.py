"""Plain language to intents: code finds the numbers, a model says what they mean, and a critic checks both."""
