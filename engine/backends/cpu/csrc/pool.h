// The kernels' threads.
#pragma once

#include <stddef.h>

struct pool;

// `scratch` belongs to the thread that runs the item.
typedef void (*task)(const void *job, int item, void *scratch);

// Runs every item once, on the caller and on whichever helpers are awake. One caller at a time.
void parallel_for(struct pool *pool, int items, task run, const void *job);

// Both grow memory that is kept between calls, and return 0 or NULL when there is none to be had.
int reserve_thread_scratch(struct pool *pool, size_t bytes);
void *shared_scratch(struct pool *pool, size_t bytes);
