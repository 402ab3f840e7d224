"""A long, light load with changing intents: whether each process's memory and descriptors stay flat."""
