"""Where KV lives: paged blocks, the prefix cache and its tiers, and transfer between workers."""
