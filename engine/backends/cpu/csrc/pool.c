// A pool made for cores that other processes use too. There is no barrier: a job is over when its items are done, so
// a helper that is descheduled holds up only the few items that it has claimed. Nobody spins for long.
#include "pool.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>

#include "simd.h"

// Longer than the gaps within a forward pass, and about what going to sleep and waking up would cost.
#define SPIN_NS 60000
#define MOST_PREFETCHED_BYTES (256 << 10)  // by a thread that waits; it fits an L2 cache
#define PREFETCHED_AT_ONCE (2 * CACHE_LINE)  // in each stream
#define INTO_L2 2
#define MOST_CLAIMED 16

struct buffer {
    void *data;
    size_t bytes;
};

// A number that threads can wait on.
struct signal {
    _Alignas(CACHE_LINE) atomic_uint value;
    atomic_int sleepers;
    pthread_mutex_t lock;
    pthread_cond_t changed;
};

// Each thread starts on a contiguous share of the items, so that it streams through memory and can prefetch.
struct member {
    _Alignas(CACHE_LINE) _Atomic uint64_t share;  // first unclaimed item in the low half, end in the high half
    struct buffer scratch;
    struct pool *pool;
    pthread_t thread;
    const uint8_t *fetching;  // the `upcoming` that it has prefetched some of
    size_t fetched;           // bytes in each stream
};

struct pool {
    struct signal posted, finished;  // counts of jobs
    _Alignas(CACHE_LINE) atomic_int items_left;
    task run;
    const void *job;
    _Alignas(CACHE_LINE) const uint8_t *_Atomic upcoming;
    atomic_size_t stream_bytes;
    _Alignas(CACHE_LINE) int threads;
    atomic_int closing;
    struct buffer shared;
    struct member members[];
};

static int64_t now_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}

static void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

static void init_signal(struct signal *signal) {
    pthread_mutex_init(&signal->lock, NULL);
    pthread_cond_init(&signal->changed, NULL);
}

static void advance(struct signal *signal) {
    signal->value++;
    if (!signal->sleepers) return;
    pthread_mutex_lock(&signal->lock);  // whoever saw the old value is asleep once this is ours
    pthread_mutex_unlock(&signal->lock);
    pthread_cond_broadcast(&signal->changed);
}

void announce_reading(struct pool *pool, const void *memory, size_t stream_bytes) {
    atomic_store_explicit(&pool->stream_bytes, stream_bytes, memory_order_relaxed);
    atomic_store_explicit(&pool->upcoming, memory, memory_order_release);
}

// A little more of this member's share. Returns 0 if it has enough. A prefetch of a stale address is harmless.
static int prefetch_upcoming(struct member *self) {
    struct pool *pool = self->pool;
    const uint8_t *memory = pool->upcoming;
    size_t stream_bytes = pool->stream_bytes, share = stream_bytes / pool->threads;
    if (memory != self->fetching) self->fetching = memory, self->fetched = 0;
    if (self->fetched >= share || self->fetched >= MOST_PREFETCHED_BYTES / STREAMS) return 0;
    const uint8_t *from = memory + (self - pool->members) * share + self->fetched;
    UNROLLED for (int at = 0; at < PREFETCHED_AT_ONCE; at += CACHE_LINE)
        UNROLLED for (int stream = 0; stream < STREAMS; stream++)
            __builtin_prefetch(from + stream * stream_bytes + at, 0, INTO_L2);
    self->fetched += PREFETCHED_AT_ONCE;
    return 1;
}

static void wait_past(struct member *self, struct signal *signal, unsigned seen) {
    while (signal->value == seen && prefetch_upcoming(self)) continue;
    for (int64_t deadline = now_ns() + SPIN_NS; now_ns() < deadline; relax())
        if (signal->value != seen) return;
    pthread_mutex_lock(&signal->lock);
    signal->sleepers++;
    while (signal->value == seen) pthread_cond_wait(&signal->changed, &signal->lock);
    signal->sleepers--;
    pthread_mutex_unlock(&signal->lock);
}

struct range {
    int first, end;
};

// Some of a share's items, or none when it is used up. Its owner takes them from the front, so that its stream through
// memory stays whole, and others from the back. A claim waits for all earlier loads and stores, so it takes several
// items while plenty are left.
static struct range claim(struct member *owner, int is_owner) {
    for (uint64_t share = owner->share;;) {
        int first = (uint32_t)share, end = share >> 32, count = min(MOST_CLAIMED, ceil_div(end - first, 4));
        uint64_t rest = is_owner ? share + count : share - ((uint64_t)count << 32);
        if (!count || atomic_compare_exchange_weak(&owner->share, &share, rest))
            return is_owner ? (struct range){first, first + count} : (struct range){end - count, end};
    }
}

static void work(struct pool *pool, int self) {
    int done = 0;
    // The job is read only after a claim: from then on it can't be replaced until this thread has reported.
    for (int i = 0; i < pool->threads; i++) {
        struct range items;
        do {
            items = claim(&pool->members[(self + i) % pool->threads], i == 0);
            for (int item = items.first; item < items.end; item++, done++)
                pool->run(pool->job, item, pool->members[self].scratch.data);
        } while (items.first < items.end);
    }
    if (done && atomic_fetch_sub(&pool->items_left, done) == done) advance(&pool->finished);
}

static void *help(void *argument) {
    struct member *self = argument;
    struct pool *pool = self->pool;
    for (;;) {
        unsigned seen = pool->posted.value;
        if (pool->closing) return NULL;
        work(pool, self - pool->members);
        wait_past(self, &pool->posted, seen);
    }
}

void parallel_for(struct pool *pool, int items, task run, const void *job) {
    if (pool->threads == 1 || items <= 1) {
        for (int item = 0; item < items; item++) run(job, item, pool->members[0].scratch.data);
        return;
    }
    unsigned finished = pool->finished.value;
    pool->run = run;
    pool->job = job;
    pool->items_left = items;
    for (uint64_t i = 0; i < (uint64_t)pool->threads; i++)
        pool->members[i].share = (items * (i + 1) / pool->threads) << 32 | items * i / pool->threads;
    advance(&pool->posted);
    work(pool, 0);
    wait_past(pool->members, &pool->finished, finished);
}

static void *grow(struct buffer *buffer, size_t bytes) {
    if (buffer->data && bytes <= buffer->bytes) return buffer->data;
    free(buffer->data);
    buffer->bytes = (bytes + bytes / 4 + CACHE_LINE) / CACHE_LINE * CACHE_LINE;
    return buffer->data = aligned_alloc(CACHE_LINE, buffer->bytes);
}

int reserve_thread_scratch(struct pool *pool, size_t bytes) {
    for (int i = 0; i < pool->threads; i++)
        if (!grow(&pool->members[i].scratch, bytes)) return 0;
    return 1;
}

void *shared_scratch(struct pool *pool, size_t bytes) { return grow(&pool->shared, bytes); }

EXPORT struct pool *pool_open(int threads) {
    size_t bytes = sizeof(struct pool) + threads * sizeof(struct member);
    struct pool *pool = aligned_alloc(CACHE_LINE, bytes);
    if (!pool) return NULL;
    memset(pool, 0, bytes);
    init_signal(&pool->posted);
    init_signal(&pool->finished);
    pool->threads = threads;
    pool->members[0].pool = pool;
    for (int i = 1; i < threads; i++) {
        struct member *member = &pool->members[i];
        // A helper that can't be started keeps a null `pool`; the others take over its share of every job.
        member->pool = pool;
        if (pthread_create(&member->thread, NULL, help, member)) member->pool = NULL;
    }
    return pool;
}

EXPORT void pool_close(struct pool *pool) {
    pool->closing = 1;
    advance(&pool->posted);
    for (int i = 0; i < pool->threads; i++) {
        if (pool->members[i].pool) pthread_join(pool->members[i].thread, NULL);
        free(pool->members[i].scratch.data);
    }
    free(pool->shared.data);
    free(pool);
}
