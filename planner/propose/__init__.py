"""From a situation to a plan: findings, remedies, search, the language model and the critic."""
