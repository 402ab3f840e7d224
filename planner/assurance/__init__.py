"""Are the intents met? Metrics over time, and the judgement of objectives by them."""
