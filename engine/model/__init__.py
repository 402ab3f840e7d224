"""A language model: its shape, its weights, one forward pass, and what each format costs."""
