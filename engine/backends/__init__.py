"""The fused operations that the forward pass runs on, for each kind of device."""
