"""From text to tokens, amounts and clauses."""
