"""Who sends a request, which class it belongs to, and whether it gets in."""
