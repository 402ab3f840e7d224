"""Link shaping on real TCP flows between network namespaces: rates, priority, a slow path, changes, intent sets."""

from setpoint.bench.link.run import main

__all__ = ["main"]
