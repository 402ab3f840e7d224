// What the kernels' threads can do at best: read memory, or multiply with every operand in a register.
#include "pool.h"
#include "simd.h"

#define ITEM_BYTES (1 << 20)
#define STREAMS 4
#define ITEM_ROUNDS 20000
#define CHAINS 12  // enough to hide any instruction's latency

static void read_item(const void *memory, int item, void *scratch) {
    const uint8_t *from = (const uint8_t *)memory + (size_t)item * ITEM_BYTES;
    u32x8 sum = {0};
    for (int at = 0; at < ITEM_BYTES / STREAMS; at += CACHE_LINE)
        UNROLLED for (int stream = 0; stream < STREAMS; stream++)
            sum += *(const u32x8 *)(from + stream * (ITEM_BYTES / STREAMS) + at);
    *(u32x8 *)scratch = sum;
}

static void multiply_floats(const void *operand, int item, void *scratch) {
    f32x8 sums[CHAINS], x = load(operand);
    UNROLLED for (int i = 0; i < CHAINS; i++) sums[i] = splat(i);
    for (int round = 0; round < ITEM_ROUNDS; round++)
        UNROLLED for (int i = 0; i < CHAINS; i++) sums[i] = add_product(sums[i], x, x);
    UNROLLED for (int i = 0; i < CHAINS; i++) ((f32x8 *)scratch)[i] = sums[i];
}

static void multiply_bytes(const void *operand, int item, void *scratch) {
    u16x16 sums[CHAINS], x = *(const u16x16 *)operand;
    UNROLLED for (int i = 0; i < CHAINS; i++) sums[i] = x + (uint16_t)i;
    for (int round = 0; round < ITEM_ROUNDS; round++)
        UNROLLED for (int i = 0; i < CHAINS; i++) sums[i] = add_byte_products(sums[i], sums[i], x);
    UNROLLED for (int i = 0; i < CHAINS; i++) ((u16x16 *)scratch)[i] = sums[i];
}

// Each returns how much it did, in bytes or in multiply-adds; the caller times it.
EXPORT double probe_memory(struct pool *pool, const void *memory, size_t bytes) {
    if (!reserve_thread_scratch(pool, sizeof(u32x8))) return 0;
    parallel_for(pool, bytes / ITEM_BYTES, read_item, memory);
    return bytes / ITEM_BYTES * ITEM_BYTES;
}

EXPORT double probe_arithmetic(struct pool *pool, int items, int int8) {
    const float operand[8] = {0};
    if (!reserve_thread_scratch(pool, CHAINS * sizeof(f32x8))) return 0;
    parallel_for(pool, items, int8 ? multiply_bytes : multiply_floats, operand);
    return (double)items * ITEM_ROUNDS * CHAINS * (int8 ? 32 : 8);
}
