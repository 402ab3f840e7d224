"""The planner against fixed configurations and simpler controllers, on loads that change midway."""
