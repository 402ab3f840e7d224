// What the kernels' threads can do at best: read memory, or multiply with every operand in a register.
#include "activations.h"
#include "pool.h"

#define ITEM_BYTES (1 << 20)
#define ITEM_ROUNDS 20000
#define CHAINS (LANES == 8 ? 12 : 16)  // enough to hide any instruction's latency

static void read_item(const void *memory, int item, void *scratch) {
    const uint8_t *from = (const uint8_t *)memory + (size_t)item * ITEM_BYTES;
    u32x8 sum = {0};
    for (int at = 0; at < ITEM_BYTES / STREAMS; at += CACHE_LINE)
        UNROLLED for (int stream = 0; stream < STREAMS; stream++)
            sum += *(const u32x8 *)(from + stream * (ITEM_BYTES / STREAMS) + at);
    *(u32x8 *)scratch = sum;
}

// `next` gives a chain's next sum, from `sum` and the operand `x`.
#define MULTIPLYING(name, type, next)                                                   \
    static void name(const void *operand, int item, void *scratch) {                    \
        type sums[CHAINS], x = *(const type *)operand;                                  \
        UNROLLED for (int i = 0; i < CHAINS; i++) sums[i] = ((const type *)operand)[i]; \
        for (int round = 0; round < ITEM_ROUNDS; round++)                               \
            UNROLLED for (int i = 0; i < CHAINS; i++) {                                 \
                type sum = sums[i];                                                     \
                sums[i] = next;                                                         \
            }                                                                           \
        UNROLLED for (int i = 0; i < CHAINS; i++) ((type *)scratch)[i] = sums[i];       \
    }

MULTIPLYING(multiply_floats, f32v, add_product(sum, x[0], x))
#ifdef DOT_VECTORS
MULTIPLYING(multiply_bytes, i32v, add_dot(sum, (u32v)x, operand, 0))
#else
MULTIPLYING(multiply_bytes, u16v, add_byte_products(sum, sum, x))
#endif
#ifdef WITH_BF16
MULTIPLYING(multiply_pairs, f32v, add_bf16_products(sum, (u32v)x, (u32v)x))
#else
#define multiply_pairs NULL
#endif

// Each returns how much it did, in bytes or in multiply-adds; the caller times it.
EXPORT double probe_memory(struct pool *pool, const void *memory, size_t bytes) {
    if (!reserve_thread_scratch(pool, sizeof(u32x8))) return 0;
    parallel_for(pool, bytes / ITEM_BYTES, read_item, memory);
    return bytes / ITEM_BYTES * ITEM_BYTES;
}

// It is 0 for a rounding that the instruction set lacks.
EXPORT double probe_arithmetic(struct pool *pool, int items, int rounding) {
    const task probes[ROUNDINGS] = {multiply_floats, multiply_bytes, multiply_pairs};
    const int products_in_a_lane[ROUNDINGS] = {1, 4, 2};
    const f32v operands[CHAINS] = {0};
    if (!probes[rounding] || !reserve_thread_scratch(pool, sizeof operands)) return 0;
    parallel_for(pool, items, probes[rounding], operands);
    return (double)items * ITEM_ROUNDS * CHAINS * LANES * products_in_a_lane[rounding];
}
