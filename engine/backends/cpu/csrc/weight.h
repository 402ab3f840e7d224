// How a matrix lies in memory: in panels of 16 outputs. A vector lane is one output, so nothing is summed across lanes.
// A panel of a gated matrix holds 8 gates and their 8 values.
//
// A panel's inputs come in blocks of 32, padded with zeros. They are stored in slices: a whole block if the matrix is
// quantized, and 8 inputs if it holds floats. A slice is cut into 4 runs, and the matrix's stripe i holds run i of
// every slice. Walking the panels therefore reads 4 long streams at once, which a core's prefetchers can fetch a third
// faster than one. An inner loop takes a whole slice at a time, so that each of its loads stays in one stripe. A load
// that hops between stripes makes the processor prefetch beyond the last one, which can waste a third of the bandwidth.
//
// A strip is the TILE_PANELS neighbouring panels that a tile multiplies together. Their runs take turns in each stripe.
//
// A run is made of lines: 16 words, one for each output. So vectors of any width can read it.
//
//   fp32   a line for each input
//   bf16   a line for each two inputs, the first in the low halves
//   int8   a line for each quad of inputs, whose 4 bytes are offset to be unsigned
//   int4   a line for each two quads, the first in the low nibbles
//   int6   as int4. The top two bits of four quads share a line, and a block's two such lines follow its groups' bytes
//
// In a quantized block, the first two inputs of every quad form one group of 16 weights and the last two another. After
// the stripes come each strip's scales: a float for each output, then a signed byte for each block, output and group.
// A weight's value is (stored - offset) * its group's byte * its output's float.
//
// Before they are quantized, each 32 inputs of weights and of activations alike are turned by a Hadamard transform.
// That leaves their product as it is, and spreads an outlier over its block, whose step can then be finer.
#pragma once

#include "pool.h"
#include "vector.h"

enum format { FP32, BF16, INT8, INT4, INT6, CODED, FORMATS };  // CODED has a layout of its own: see coded.h

// Every instruction set's kernels are made for each of these, from its `load_quad`.
#define QUANTIZED_FORMATS(X) X(INT8) X(INT4) X(INT6)

#define PANEL 16
#define BLOCK 32
#define STRIPES STREAMS  // the pool prefetches a matrix stripe by stripe
#define FLOAT_SLICE 8
#define QUADS (BLOCK / 4)
#define OUTPUT_SCALE_BYTES (PANEL * sizeof(float))
#define GROUP_SCALE_BYTES (2 * PANEL)
#define HADAMARD_SCALE 0.176776695f  // 1 / sqrt(BLOCK)

// Groups of weights and of activations are scaled to at most this Euclidean length. Rounding 16 numbers adds at most
// 2, so by Cauchy-Schwarz a group's dot product stays within 181 * 181 < 2^15 and can be summed in 16-bit lanes.
#define GROUP_LENGTH 179.0f

struct weight {
    uint8_t *data;
    int32_t format, gated;
    int32_t outputs, inputs;  // a gated matrix has twice `outputs` rows
};

// A place in a panel, at the start of a slice.
struct cursor {
    uint8_t *run, *group_scales;
    size_t to_next_run, to_next_slice, to_next_scales;
};

INLINE int is_quantized(int format) { return format == INT8 || format == INT4 || format == INT6; }
INLINE int offset_of(int format) { return format == INT8 ? 128 : format == INT6 ? 32 : 8; }
INLINE int slices_in_block(int format) { return is_quantized(format) ? 1 : BLOCK / FLOAT_SLICE; }
INLINE size_t run_bytes(int format) { return format == FP32 || format == INT8 ? 2 * CACHE_LINE : CACHE_LINE; }
// What a block keeps outside the stripes.
INLINE size_t block_side_bytes(int format) { return GROUP_SCALE_BYTES + (format == INT6 ? 2 * CACHE_LINE : 0); }
INLINE int block_count(const struct weight *w) { return ceil_div(w->inputs, BLOCK); }
INLINE int panel_outputs(const struct weight *w) { return w->gated ? PANEL / 2 : PANEL; }
INLINE int panel_count(const struct weight *w) { return ceil_div(w->outputs * (w->gated ? 2 : 1), PANEL); }
INLINE int strip_count(const struct weight *w) { return ceil_div(panel_count(w), TILE_PANELS); }
INLINE int slice_count(const struct weight *w) { return block_count(w) * slices_in_block(w->format); }

INLINE size_t stripe_bytes(const struct weight *w) {
    return TILE_PANELS * run_bytes(w->format) * slice_count(w) * strip_count(w);
}

// Of a strip.
INLINE size_t scale_bytes(const struct weight *w) {
    return TILE_PANELS * (OUTPUT_SCALE_BYTES + block_count(w) * block_side_bytes(w->format));
}

INLINE float *output_scales(const struct weight *w, int panel) {
    uint8_t *strip = w->data + STRIPES * stripe_bytes(w) + panel / TILE_PANELS * scale_bytes(w);
    return (float *)strip + panel % TILE_PANELS * PANEL;
}

INLINE struct cursor open_panel(const struct weight *w, int panel) {
    size_t run = run_bytes(w->format), side = block_side_bytes(w->format), place = panel % TILE_PANELS;
    uint8_t *first = w->data + run * (slice_count(w) * (panel - place) + place), *sides = w->data;
    if (is_quantized(w->format)) sides = (uint8_t *)(output_scales(w, panel - place) + TILE_PANELS * PANEL);
    return (struct cursor){first, sides + place * side, stripe_bytes(w), TILE_PANELS * run, TILE_PANELS * side};
}

// An unpacked panel is [input][16] floats in one piece.
INLINE size_t unpacked_bytes(const struct weight *w) { return (size_t)block_count(w) * BLOCK * CACHE_LINE; }

INLINE struct cursor open_unpacked(void *panel) {
    return (struct cursor){panel, panel, run_bytes(FP32), STRIPES * run_bytes(FP32)};
}

INLINE void next_slice(struct cursor *at) {
    at->run += at->to_next_slice;
    at->group_scales += at->to_next_scales;
}

INLINE void butterfly(f32x8 *a, f32x8 *b) {
    f32x8 sum = *a + *b;
    *b = *a - *b;
    *a = sum;
}

// The line that holds an input of a slice of floats.
INLINE uint8_t *find_floats(int format, struct cursor at, int input) {
    return at.run + input / 2 * at.to_next_run + (format == FP32 ? input % 2 * CACHE_LINE : 0);
}

// `part` picks a vector's worth of a panel's outputs, here and below.
INLINE f32v load_floats(int format, struct cursor at, int input, int part) {
    u32v words = load_words(find_floats(format, at, input), part);
    if (format == FP32) return (f32v)words;
    if (input % 2) return (f32v)(words & 0xffff0000);
    return (f32v)(words << 16);
}

INLINE i16v load_group_scales(struct cursor at, int part) {
    return bytes_to_halves(at.group_scales + 2 * LANES * part);
}

// The line that holds a quad.
INLINE uint8_t *find_quad(int format, struct cursor at, int quad) {
    return at.run + quad / 2 * at.to_next_run + (format == INT8 ? quad % 2 * CACHE_LINE : 0);
}

INLINE uint8_t *find_top_bits(struct cursor at, int quad) {
    return at.group_scales + GROUP_SCALE_BYTES + quad / 4 * CACHE_LINE;
}

// As unsigned bytes.
INLINE u16v load_quad(int format, struct cursor at, int quad, int part) {
    u32v words = load_words(find_quad(format, at, quad), part);
    if (format == INT8) return (u16v)words;
    u32v low = words >> quad % 2 * 4 & 0x0f0f0f0f;
    if (format == INT4) return (u16v)low;
    u32v top = load_words(find_top_bits(at, quad), part);
    return (u16v)(low | ((quad % 4 < 2 ? top << (4 - quad % 4 * 2) : top >> (quad % 4 * 2 - 4)) & 0x30303030));
}

// Input 4 * quad + byte of a block, still to be multiplied by the outputs' scales.
INLINE f32v dequantize(int format, struct cursor at, int quad, int byte, int part) {
    u32v scales = (u32v)load_group_scales(at, part);
    f32v scale = to_float_v((i32v)(scales << (byte < 2 ? 16 : 0)) >> 16);
    i32v stored = (i32v)((u32v)load_quad(format, at, quad, part) >> 8 * byte & 0xff);
    return multiply_add_v(to_float_v(stored), scale, scale * (float)-offset_of(format));
}

// Of a coded matrix, or of a quantized one: that is still turned, and without the outputs' scales.
void unpack_panel(const struct weight *w, int panel, float *to);
