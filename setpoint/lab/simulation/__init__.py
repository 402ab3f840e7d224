"""A whole cluster on a virtual clock, for benchmarks and tests of the control loop. An hour of it takes seconds."""
