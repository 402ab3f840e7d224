"""The language model's part in planning: what it is asked, and how its answer is read."""
