"""Link shaping on real TCP flows between network namespaces: rates, priority, a slow path, changes, intent sets."""
