"""Planning for external workers: their twin, their KV ports, advice on what needs a restart, and launch flags."""
