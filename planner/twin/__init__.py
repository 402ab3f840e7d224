"""What would a configuration deliver? The real scheduler and a model of the link, on a virtual clock."""
