"""What should change: assurance, the twin, and the loop that plans."""
