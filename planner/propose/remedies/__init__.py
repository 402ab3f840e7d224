"""The kinds of change that the planner can make: ladders for the search, and rules that need no twin."""
