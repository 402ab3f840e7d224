"""Which tokens run in the next step. Plain data, with no clock and no model."""
