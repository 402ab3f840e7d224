"""What the model says of a token. The order is that of its output layer."""

from intent.translate.scan import lexicon

MEANINGS = (*lexicon.MEANINGS_OF["number"], "percentile")
ROLES = ("<=", ">=", "unstated", "context")
TAGS = ("other", "class", "critical", "high", "low", "best-effort", "wish", "command")
