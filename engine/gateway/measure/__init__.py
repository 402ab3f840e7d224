"""What clients got, measured at the gateway."""
