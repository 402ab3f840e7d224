"""The planner's tools, for operators and their agents: look, ask why, simulate, check and propose."""
