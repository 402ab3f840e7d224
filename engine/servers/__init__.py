"""What the gateway and the control plane both know of the servers of other engines."""
