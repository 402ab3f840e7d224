"""From generated tokens to an answer's text, thinking and tool calls, and the grammars that constrain them."""
