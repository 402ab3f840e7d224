"""A long, light load with changing intents: whether each process's memory and descriptors stay flat."""

from setpoint.bench.soak.run import main

__all__ = ["main"]
