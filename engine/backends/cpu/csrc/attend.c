// RoPE, the KV write, and causal attention through the paged cache.
//
// The unit of work is a bundle: up to 6 consecutive queries of one sequence that share a KV head, counted token by
// token and head by head. Every sum runs in the order of dimensions or positions, and a position that a query can't
// see adds an exact zero, so its result does not depend on its bundle. Cells that no query sees may hold NaN.
#include "activations.h"
#include "cache.h"

#define BUNDLE 6
#define TOKENS_AHEAD 4  // how far ahead the KV write prefetches
#define EACH_QUERY UNROLLED for (int q = 0; q < count; q++)
#define EACH_LINE UNROLLED for (int line = 0; line < lines; line++)

// How many lines of 16 sums each query keeps in registers.
#define MOST_LINES (LANES == 16 ? 4 : 1)

struct bundle {
    const struct span *span;
    int kv_head, first, count;
};

struct job {
    const struct step *step;
    const struct attend *op;
    const struct bundle *bundles;
    int group;       // query heads for each KV head
    int padded_dim;  // a multiple of 16
};

// One bundle's view of its sequence.
struct context {
    const struct cache *cache;
    const int32_t *blocks;
    struct kv_tile keys, values;
    int first, end;         // the positions that any of the queries sees
    int padded_dim, width;  // strides of `queries` and `mixed`, and of `scores`
    float *queries, *mixed, *scores;
};

static const float *head_at(const struct job *job, int row, int head) {
    const struct cache *shape = job->step->cache;
    size_t index = (size_t)row * (shape->heads + 2 * shape->kv_heads) + head;
    return matrix_at(job->step, job->op->qkv) + index * shape->head_dim;
}

static void rotate(const struct job *job, float *restrict to, const float *x, struct norm norm, int position) {
    int dim = job->step->cache->head_dim, half = dim / 2;
    const float *cos = job->op->angles + (size_t)position * dim, *sin = cos + half;
    float normed[dim];
    if (norm.gain) {
        normalize_row(normed, x, norm.gain, dim, norm.epsilon);
        x = normed;
    }
    for (int d = 0; d < half; d++) to[d] = x[d] * cos[d] - x[d + half] * sin[d];
    for (int d = 0; d < half; d++) to[d + half] = x[d + half] * cos[d] + x[d] * sin[d];
}

// A head's rows lie far apart, and another core may have written them, so no prefetcher of the processor finds them.
INLINE void prefetch_head(const struct job *job, const float *head) {
    for (int d = 0; d < job->step->cache->head_dim; d += CACHE_LINE / sizeof(float)) __builtin_prefetch(head + d);
}

// A token is written by the bundle that holds its first query.
static void write_bundle(const void *argument, int item, void *scratch) {
    const struct job *job = argument;
    const struct bundle *bundle = &job->bundles[item];
    const struct cache *cache = job->step->cache;
    const struct span *span = bundle->span;
    int head = bundle->kv_head, layer = job->op->layer;
    for (int token = ceil_div(bundle->first, job->group); token * job->group < bundle->first + bundle->count; token++) {
        int row = span->first_row + token, position = span->cached + token, cell = position % BLOCK_TOKENS;
        uint8_t *block = block_at(cache, job->step->blocks[span->first_block + position / BLOCK_TOKENS]);
        const float *value = head_at(job, row, cache->heads + cache->kv_heads + head);
        if (token + TOKENS_AHEAD < span->rows) {
            prefetch_head(job, head_at(job, row + TOKENS_AHEAD, cache->heads + head));
            prefetch_head(job, head_at(job, row + TOKENS_AHEAD, cache->heads + cache->kv_heads + head));
        }
        rotate(job, scratch, head_at(job, row, cache->heads + head), job->op->k_norm, position + span->dropped);
        write_cell(cache, block, find_kv_tile(cache, layer, KEYS, head), KEYS, cell, scratch);
        write_cell(cache, block, find_kv_tile(cache, layer, VALUES, head), VALUES, cell, value);
    }
}

// sums[q][line] += the sum over i of a[q][i] * b[line][i][0..16], prefetching as many bytes from `ahead` as it reads.
INLINE void accumulate(int int8, int count, int lines, f32v sums[][MOST_LINES][PARTS], const float *a, size_t a_stride,
                       const uint8_t *b[], size_t b_stride, int terms, const uint8_t *ahead[]) {
    size_t size = int8 ? 1 : sizeof(float);
    _Pragma("GCC unroll 2") for (size_t i = 0; i < (size_t)terms; i++) {
        f32v w[MOST_LINES][PARTS];
        EACH_LINE {
            const uint8_t *from = b[line] + i * b_stride * size;
            __builtin_prefetch(ahead[line] + i * 16 * size);
            if (int8) EACH_PART w[line][part] = to_float_v(bytes_to_words(from + LANES * part));
            else EACH_PART w[line][part] = (f32v)load_words(from, part);
        }
        EACH_QUERY {
            float value = a[q * a_stride + i];
            EACH_LINE EACH_PART sums[q][line][part] = add_product(sums[q][line][part], value, w[line][part]);
        }
    }
}

INLINE const uint8_t *block_of(const struct context *c, int position) {
    return block_at(c->cache, c->blocks[position / BLOCK_TOKENS]);
}

// The scores of `lines` blocks. After the last keys, it prefetches the first values.
INLINE void score_blocks(int int8, int count, int lines, const struct context *c, int at) {
    const uint8_t *blocks[MOST_LINES], *keys[MOST_LINES], *ahead[MOST_LINES];
    EACH_LINE {
        int later = at + (lines + line) * BLOCK_TOKENS;
        blocks[line] = block_of(c, at + line * BLOCK_TOKENS);
        keys[line] = blocks[line] + c->keys.data;
        ahead[line] = later < c->end ? block_of(c, later) + c->keys.data : block_of(c, c->first) + c->values.data;
        if (int8) __builtin_prefetch(blocks[line] + c->keys.scales);
        if (int8) __builtin_prefetch(blocks[line] + c->values.scales);
    }
    f32v sums[BUNDLE][MOST_LINES][PARTS] = {0};
    accumulate(int8, count, lines, sums, c->queries, c->padded_dim, keys, 16, c->cache->head_dim, ahead);
    EACH_QUERY EACH_LINE EACH_PART {
        if (int8) sums[q][line][part] *= (f32v)load_words(blocks[line] + c->keys.scales, part);
        store_v(c->scores + (size_t)q * c->width + at + 16 * line + LANES * part, sums[q][line][part]);
    }
}

INLINE void score(int int8, int count, const struct context *c) {
    int at = c->first & -BLOCK_TOKENS;
    for (; MOST_LINES > 1 && at + (MOST_LINES - 1) * BLOCK_TOKENS < c->end; at += MOST_LINES * BLOCK_TOKENS)
        score_blocks(int8, count, MOST_LINES, c, at);
    for (; at < c->end; at += BLOCK_TOKENS) score_blocks(int8, count, 1, c, at);
}

union line {
    f32v parts[PARTS];
    f32x8 halves[2];
};

// Turns one query's scores into weights, zero outside [first, end), and returns their sum.
static float soften(const struct context *c, float *scores, int first, int end, float scale) {
    int from = c->first & -BLOCK_TOKENS, to = ceil_div(c->end, 16) * 16, int8 = c->cache->int8;
    for (int at = from; at < first; at++) scores[at] = -INFINITY;
    for (int at = end; at < to; at++) scores[at] = -INFINITY;
    union line peak, weights;
    EACH_PART peak.parts[part] = splat_v(-INFINITY);
    for (int at = from; at < to; at += 16)
        EACH_PART peak.parts[part] = larger_v(peak.parts[part], load_v(scores + at + LANES * part));
    float top = max_lane(larger(peak.halves[0], peak.halves[1]));
    f32x8 total = {0};
    for (int at = from; at < to; at += 16) {
        EACH_PART weights.parts[part] = exponential((load_v(scores + at + LANES * part) - top) * scale);
        total = total + weights.halves[0] + weights.halves[1];
        if (int8) EACH_PART weights.parts[part] *= (f32v)load_words(block_of(c, at) + c->values.scales, part);
        EACH_PART store_v(scores + at + LANES * part, weights.parts[part]);
    }
    return sum_lanes(total);
}

// Consecutive positions within one block.
struct stretch {
    int positions;
    const float *weights;
    const uint8_t *values, *ahead;
};

// Adds a stretch's values to 16 * `lines` dimensions from `d` on.
INLINE void mix_block(int int8, int count, int lines, const struct context *c, struct stretch s, size_t dim, size_t d) {
    size_t size = int8 ? 1 : sizeof(float), stride = c->padded_dim;
    const uint8_t *values[MOST_LINES], *ahead[MOST_LINES];
    EACH_LINE {
        values[line] = s.values + (d + 16 * line) * size;
        ahead[line] = s.ahead + (d + 16 * line) * BLOCK_TOKENS * size;
    }
    f32v sums[BUNDLE][MOST_LINES][PARTS];
    float *mixed = c->mixed + d;
    EACH_QUERY EACH_LINE EACH_PART sums[q][line][part] = load_v(mixed + q * stride + 16 * line + LANES * part);
    accumulate(int8, count, lines, sums, s.weights, c->width, values, dim, s.positions, ahead);
    EACH_QUERY EACH_LINE EACH_PART store_v(mixed + q * stride + 16 * line + LANES * part, sums[q][line][part]);
}

// Where head_dim is no multiple of 16, the last lanes read on into other cells and are thrown away.
INLINE void mix(int int8, int count, const struct context *shared) {
    const struct context own = *shared, *c = &own;  // a copy that the stores can't alias
    size_t dim = c->cache->head_dim, cell_bytes = dim * (int8 ? 1 : sizeof(float));
    memset(c->mixed, 0, count * c->padded_dim * sizeof(float));
    for (int at = c->first, next; at < c->end; at = next) {
        next = min(c->end, (at | (BLOCK_TOKENS - 1)) + 1);
        struct stretch s = {
            .positions = next - at,
            .weights = c->scores + at,
            .values = block_of(c, at) + c->values.data + at % BLOCK_TOKENS * cell_bytes,
            .ahead = block_of(c, min(next, c->end - 1)) + c->values.data,
        };
        int d = 0;
        for (; MOST_LINES > 1 && d + 16 * MOST_LINES <= c->padded_dim; d += 16 * MOST_LINES)
            mix_block(int8, count, MOST_LINES, c, s, dim, d);
        for (; d < c->padded_dim; d += 16) mix_block(int8, count, 1, c, s, dim, d);
    }
}

// The format and the number of queries must be constants for the sums to live in registers.
#define CASE(body, n) case n: if (c->cache->int8) body(1, n, c); else body(0, n, c); break;
#define SPECIALIZED(name, body)                                                                                \
    static __attribute__((noinline)) void name(int count, const struct context *c) {                           \
        switch (count) { CASE(body, 1) CASE(body, 2) CASE(body, 3) CASE(body, 4) CASE(body, 5) CASE(body, 6) } \
    }

SPECIALIZED(score_bundle, score)
SPECIALIZED(mix_bundle, mix)

static int first_seen(const struct attend *op, int position) {
    return op->window ? max(0, position - op->window + 1) : 0;
}

static void attend_bundle(const void *argument, int item, void *scratch) {
    const struct job *job = argument;
    const struct attend *op = job->op;
    const struct bundle *bundle = &job->bundles[item];
    const struct span *span = bundle->span;
    const struct cache *cache = job->step->cache;
    int count = bundle->count, tokens[BUNDLE], heads[BUNDLE];
    for (int q = 0; q < count; q++) {
        tokens[q] = (bundle->first + q) / job->group;
        heads[q] = bundle->kv_head * job->group + (bundle->first + q) % job->group;
    }
    struct context c = {
        .cache = cache,
        .blocks = job->step->blocks + span->first_block,
        .keys = find_kv_tile(cache, op->layer, KEYS, bundle->kv_head),
        .values = find_kv_tile(cache, op->layer, VALUES, bundle->kv_head),
        .first = first_seen(op, span->cached + bundle->first / job->group),
        .end = span->cached + (bundle->first + count - 1) / job->group + 1,
        .padded_dim = job->padded_dim,
        .queries = scratch,
        .mixed = (float *)scratch + BUNDLE * job->padded_dim,
        .scores = (float *)scratch + 2 * BUNDLE * job->padded_dim,
    };
    c.width = ceil_div(c.end, 16) * 16;

    float *outs[BUNDLE];
    for (int q = 0; q < count; q++) {
        size_t row = span->first_row + tokens[q];
        const float *query = head_at(job, row, heads[q]);
        rotate(job, c.queries + q * c.padded_dim, query, op->q_norm, span->cached + span->dropped + tokens[q]);
        outs[q] = matrix_at(job->step, op->out) + (row * cache->heads + heads[q]) * cache->head_dim;
        prefetch_head(job, outs[q]);
    }
    score_bundle(count, &c);
    for (int next = bundle->first + count; next < min(bundle->first + 2 * count, span->rows * job->group); next++) {
        int head = bundle->kv_head * job->group + next % job->group;
        prefetch_head(job, head_at(job, span->first_row + next / job->group, head));
    }
    float totals[BUNDLE];
    for (int q = 0; q < count; q++) {
        int position = span->cached + tokens[q];
        totals[q] = soften(&c, c.scores + (size_t)q * c.width, first_seen(op, position), position + 1, op->scale);
    }
    mix_bundle(count, &c);
    for (int q = 0; q < count; q++) {
        float share = 1 / totals[q];
        for (int d = 0; d < cache->head_dim; d++) outs[q][d] = c.mixed[q * c.padded_dim + d] * share;
    }
}

EXPORT int attend(const struct step *step, const struct attend *op) {
    const struct cache *shape = step->cache;
    struct job job = {step, op, NULL, shape->heads / shape->kv_heads, ceil_div(shape->head_dim, 16) * 16};
    size_t most = (size_t)shape->kv_heads * (step->rows * job.group / BUNDLE + step->span_count);
    struct bundle *bundles = shared_scratch(step->pool, most * sizeof(struct bundle));
    if (!(job.bundles = bundles)) return OUT_OF_MEMORY;
    int count = 0, longest = 0;
    for (const struct span *span = step->spans; span < step->spans + step->span_count; span++) {
        longest = max(longest, span->cached + span->rows);
        for (int head = 0; head < shape->kv_heads; head++)
            for (int first = 0, queries = span->rows * job.group; first < queries; first += BUNDLE)
                bundles[count++] = (struct bundle){span, head, first, min(BUNDLE, queries - first)};
    }
    size_t floats = (size_t)BUNDLE * (2 * job.padded_dim + longest + 16);
    if (!reserve_thread_scratch(step->pool, floats * sizeof(float))) return OUT_OF_MEMORY;
    parallel_for(step->pool, count, write_bundle, &job);
    parallel_for(step->pool, count, attend_bundle, &job);
    return OK;
}
