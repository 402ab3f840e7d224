"""KV from a prefill worker to a decode worker, over TCP."""
