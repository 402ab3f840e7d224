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

// A later job will read STREAMS streams that lie end to end, each from its first item to its last. Until then, a thread
// that has to wait prefetches its share of them, so that memory does not rest between jobs.
#define STREAMS 4
void announce_reading(struct pool *pool, const void *memory, size_t stream_bytes);
