"""The whole loop on one machine. Only the load is scripted."""
