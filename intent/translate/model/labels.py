"""What the model says of a token. The order is that of its output layer."""

from intent.translate.scan import lexicon

MEANINGS = (*lexicon.MEANINGS_OF["number"], "percentile")
ROLES = ("<=", ">=", "unstated", "context")
# A word is a class or a priority; or else part of a vague wish, a command, a remark that asks for nothing, or a
# condition that narrows what is asked for; or else "other", a plain part of a request.
TAGS = ("other", "class", "critical", "high", "low", "best-effort", "wish", "command", "aside", "condition")
