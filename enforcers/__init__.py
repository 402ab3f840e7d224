"""How a configuration becomes real: one enforcer for each kind of target."""
