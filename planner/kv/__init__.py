"""KV for the planner: what tiers may take, what they would hit, and what each class uses."""
