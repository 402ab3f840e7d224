"""From intents to a link's policy: the compiler, its critic and a queueing model. All are pure."""
