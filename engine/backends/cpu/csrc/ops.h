// The operations of a forward pass, and the step that they run on. structs.py mirrors these types.
#pragma once

#include "activations.h"
#include "pool.h"

#define BLOCK_TOKENS 16

enum status { OK, OUT_OF_MEMORY };
enum activation { SILU, GELU };

// A block is [layer][K, V][head] tiles: a K tile is [dim][token] and a V tile [token][dim], so that both products of
// attention run along vectors. In int8, the block ends with [layer][K, V][head][token] float scales.
struct cache {
    uint8_t *data;
    size_t block_bytes;
    int32_t int8, layers, heads, kv_heads, head_dim;
};

struct span {
    int32_t first_row, rows, cached;
    int32_t dropped;      // RoPE turns a token as if so many more came before it
    int32_t first_block;  // where its table starts in the step's `blocks`
};

// All that differs from one replay to the next.
struct step {
    struct pool *pool;
    const struct cache *cache;
    float *workspace, *logits;
    const int32_t *tokens, *blocks, *wanted;
    const struct span *spans;
    int32_t rows, span_count, wanted_count;
};

// A matrix of activations is named by the total width of those before it in the workspace: that holds for any step.
typedef int32_t place;

INLINE float *matrix_at(const struct step *step, place at) { return step->workspace + (size_t)at * step->rows; }

struct norm {
    const float *gain;  // null for none
    float epsilon;
};

struct embed {
    struct weight table;
    place out, residual;
    float scale;
};

struct project {
    struct weight weight;
    struct norm norm;  // with one, the input is norm(residual += x)
    const float *bias;
    place x, residual, out;
    int32_t activation;  // of a gated weight
    int32_t rounding;    // of the activations, where the weight's format has a kernel for that
    int32_t is_head;      // it writes the logits
    int32_t wanted_only;  // it leaves out the rows that want no logits
    struct weight next;   // of the projection that follows, if any
};

struct experts {
    // Of the first expert. Each `out` is `active` times as wide as the weight's outputs, and their `x` is not used.
    struct project gate_up, down;
    size_t gate_up_stride, down_stride;  // bytes from one expert to the next
    const float *bias;                   // of the router, or null
    place x, scores, out;
    int32_t count, active, normalized, sigmoid, groups, active_groups;  // as in families/base.py
    float scale;
};

struct attend {
    struct norm q_norm, k_norm;
    const float *angles;
    place qkv, out;
    int32_t layer, window;
    float scale;
};

struct attend_latent {
    struct norm norm;
    const float *angles, *key_up, *value_up;
    place q, kv, work, out;  // `work` has a cell for each head
    int32_t layer, rank, key_dim, rope_dim, value_dim;
    float scale;
};

struct add {
    place x, other, out;
    int32_t width;
};

struct keep {
    float *into;
    place x;
    int32_t width;
};

struct rmsnorm {
    struct norm norm;
    place x, out;
    int32_t width;
};
