"""The running control plane."""
