"""Workers that run Setpoint's own engine."""
