"""A typed client of the control plane's REST API."""
