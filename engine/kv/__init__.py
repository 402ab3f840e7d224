"""Where KV lives: paged blocks, the prefix cache, the host tier and transfer between workers."""
