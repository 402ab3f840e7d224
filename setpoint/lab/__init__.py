"""A network of Setpoint's own, for the demo, the tests and the benchmarks. It never touches the host's interfaces."""
