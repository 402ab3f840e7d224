"""The options and the output that commands and benchmarks share."""
