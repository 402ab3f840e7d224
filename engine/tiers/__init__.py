"""The bytes of KV outside the device: the host and disk tiers, and exports. `engine.kv` has the bookkeeping."""
