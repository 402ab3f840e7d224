"""Workers and link agents on the nodes of a Ray cluster. Ray places and restarts them, and carries nothing else."""
