"""From intents to the policy of each link, and whether a link can keep that policy."""
