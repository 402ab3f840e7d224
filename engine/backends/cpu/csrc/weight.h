// How a matrix lies in memory: in panels of 16 outputs. A vector lane is one output, so nothing is summed across lanes.
// A panel of a gated matrix holds 8 gates and their 8 values.
//
// A panel's inputs come in blocks of 32, padded with zeros, and a block in 4 runs of 8 inputs. The matrix has 4
// stripes, and stripe i holds run i of every block of every panel. Walking the panels therefore reads 4 long streams
// at once, which a core's prefetchers fetch a third faster than one.
//
//   fp32   for each input: 16 floats
//   bf16   for each input: 8 words, with output j in the low half of word j and output j + 8 in the high half
//   int8   for each quad of inputs: 16 words, one for each output, whose 4 bytes are offset to be unsigned
//   int4   the same in 8 words, outputs 0-7 in the low nibbles and 8-15 in the high ones
//
// In a quantized block, the first two inputs of every quad form one group of 16 weights and the last two another. After
// the stripes come each panel's scales: a float for each output, then a signed byte for each block, output and group.
// A weight's value is (stored - offset) * its group's byte * its output's float.
//
// Before they are quantized, each 32 inputs of weights and of activations alike are turned by a Hadamard transform.
// That leaves their product as it is, and spreads an outlier over its block, whose step can then be finer.
#pragma once

#include "simd.h"

enum format { FP32, BF16, INT8, INT4 };  // each half as wide as the one before

#define PANEL 16
#define BLOCK 32
#define STRIPES 4
#define RUN (BLOCK / STRIPES)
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

// A place in a panel, at the start of a block.
struct cursor {
    uint8_t *run, *group_scales;
    size_t to_next_run, to_next_block;
};

INLINE int is_quantized(int format) { return format == INT8 || format == INT4; }
INLINE int offset_of(int format) { return format == INT8 ? 128 : 8; }
INLINE size_t run_bytes(int format) { return RUN * PANEL * sizeof(float) >> format; }
INLINE int block_count(const struct weight *w) { return ceil_div(w->inputs, BLOCK); }
INLINE int panel_outputs(const struct weight *w) { return w->gated ? PANEL / 2 : PANEL; }
INLINE int panel_count(const struct weight *w) { return ceil_div(w->outputs * (w->gated ? 2 : 1), PANEL); }
INLINE size_t stripe_bytes(const struct weight *w) { return run_bytes(w->format) * block_count(w) * panel_count(w); }
INLINE size_t scale_bytes(int blocks) { return OUTPUT_SCALE_BYTES + blocks * GROUP_SCALE_BYTES; }

INLINE float *output_scales(const struct weight *w, int panel) {
    return (float *)(w->data + STRIPES * stripe_bytes(w) + panel * scale_bytes(block_count(w)));
}

INLINE struct cursor open_panel(const struct weight *w, int panel) {
    size_t run = run_bytes(w->format);
    uint8_t *group_scales = is_quantized(w->format) ? (uint8_t *)(output_scales(w, panel) + PANEL) : w->data;
    return (struct cursor){w->data + run * block_count(w) * panel, group_scales, stripe_bytes(w), run};
}

// An unpacked panel is [input][16] floats in one piece.
INLINE size_t unpacked_bytes(const struct weight *w) { return block_count(w) * STRIPES * run_bytes(FP32); }

INLINE struct cursor open_unpacked(void *panel) {
    return (struct cursor){panel, panel, run_bytes(FP32), STRIPES * run_bytes(FP32)};
}

INLINE void next_block(struct cursor *at) {
    at->run += at->to_next_block;
    at->group_scales += GROUP_SCALE_BYTES;
}

INLINE void butterfly(f32x8 *a, f32x8 *b) {
    f32x8 sum = *a + *b;
    *b = *a - *b;
    *a = sum;
}

// `half` picks outputs 0-7 or 8-15 of a panel, here and below.
INLINE f32x8 load_floats(int format, const uint8_t *run, int input, int half) {
    if (format == FP32) return ((const f32x8 *)run)[2 * input + half];
    u32x8 words = ((const u32x8 *)run)[input];
    if (half) return (f32x8)(words & 0xffff0000);
    return (f32x8)(words << 16);
}

INLINE i16x16 load_group_scales(struct cursor at, int half) { return load_16_bytes(at.group_scales + PANEL * half); }

INLINE u32x8 *find_quad(int format, struct cursor at, int quad, int half) {
    return (u32x8 *)(at.run + quad / 2 * at.to_next_run) + (format == INT8 ? quad % 2 * 2 + half : quad % 2);
}

// As unsigned bytes.
INLINE u16x16 load_quad(int format, struct cursor at, int quad, int half) {
    u16x16 words = (u16x16)*find_quad(format, at, quad, half);
    if (format == INT8) return words;
    return words >> 4 * half & 0x0f0f;
}

// Input 4 * quad + byte of a block, still to be multiplied by the outputs' scales.
INLINE f32x8 dequantize(int format, struct cursor at, int quad, int byte, int half) {
    u32x8 scales = (u32x8)load_group_scales(at, half);
    f32x8 scale = to_float((i32x8)(scales << (byte < 2 ? 16 : 0)) >> 16);
    i32x8 stored = (i32x8)((u32x8)load_quad(format, at, quad, half) >> 8 * byte & 0xff);
    return multiply_add(to_float(stored), scale, scale * (float)-offset_of(format));
}

// Of a quantized matrix; still turned, and without the outputs' scales.
void unpack_panel(const struct weight *w, int panel, float *to);
