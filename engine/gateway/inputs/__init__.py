"""From the body of a request to token ids and sampling settings."""
