// How a matrix lies in memory: in panels of 16 outputs, each read once from start to end. A vector lane is one output,
// so nothing is summed across lanes. A panel of a gated matrix holds 8 gates and their 8 values.
//
//   fp32   for each input: 16 floats
//   bf16   for each input: 8 words, with output j in the low half of word j and output j + 8 in the high half
//   int8   16 float scales; then for each block of 32 inputs: 32 group scales and 8 x 64 bytes
//   int4   the same with 8 x 32 bytes, outputs 0-7 in the low nibbles and 8-15 in the high ones
//
// A word of a quantized block holds 4 consecutive inputs of one output, offset to be unsigned. The low halves of an
// output's 8 words form one group of 16 weights, the high halves another. A weight's value is
// (stored - offset) * the group's signed byte * the output's float.
//
// Before they are quantized, each 32 inputs of weights and of activations alike are turned by a Hadamard transform.
// That leaves their product as it is, and spreads an outlier over its block, whose step can then be finer.
#pragma once

#include "simd.h"

enum format { FP32, BF16, INT8, INT4 };

#define PANEL 16
#define BLOCK 32
#define GROUP_SCALE_BYTES (2 * PANEL)

// Groups of weights and of activations are scaled to at most this Euclidean length. Rounding 16 numbers adds at most
// 2, so by Cauchy-Schwarz a group's dot product stays within 181 * 181 < 2^15 and can be summed in 16-bit lanes.
#define GROUP_LENGTH 179.0f

#define HADAMARD_SCALE 0.176776695f  // 1 / sqrt(BLOCK)

struct weight {
    uint8_t *data;
    int32_t format, gated;
    int32_t outputs, inputs;  // a gated matrix has twice `outputs` rows
};

INLINE int is_quantized(int format) { return format == INT8 || format == INT4; }
INLINE int offset_of(int format) { return format == INT8 ? 128 : 8; }
INLINE int block_bytes(int format) { return GROUP_SCALE_BYTES + PANEL * BLOCK / (format == INT8 ? 1 : 2); }
INLINE int panel_outputs(const struct weight *w) { return w->gated ? PANEL / 2 : PANEL; }
INLINE int panel_count(const struct weight *w) { return ceil_div(w->outputs, panel_outputs(w)); }

INLINE size_t panel_bytes(const struct weight *w) {
    if (is_quantized(w->format)) return PANEL * sizeof(float) + ceil_div(w->inputs, BLOCK) * block_bytes(w->format);
    return (size_t)w->inputs * PANEL * (w->format == FP32 ? 4 : 2);
}

INLINE int padded_inputs(const struct weight *w) { return ceil_div(w->inputs, BLOCK) * BLOCK; }
INLINE size_t unpacked_bytes(const struct weight *w) { return (size_t)padded_inputs(w) * PANEL * sizeof(float); }
INLINE const uint8_t *first_block(const uint8_t *panel) { return panel + PANEL * sizeof(float); }

INLINE void butterfly(f32x8 *a, f32x8 *b) {
    f32x8 sum = *a + *b;
    *b = *a - *b;
    *a = sum;
}

// `half` picks outputs 0-7 or 8-15 of a panel, here and below.
INLINE f32x8 load_floats(int format, const uint8_t *panel, size_t input, int half) {
    if (format == FP32) return load((const float *)panel + input * PANEL + 8 * half);
    u32x8 words = ((const u32x8 *)panel)[input];
    if (half) return (f32x8)(words & 0xffff0000);
    return (f32x8)(words << 16);
}

INLINE i16x16 load_group_scales(const uint8_t *block, int half) { return load_16_bytes(block + PANEL * half); }

// Inputs 4 * word to 4 * word + 3 of a block, as unsigned bytes.
INLINE u16x16 load_words(int format, const uint8_t *block, int word, int half) {
    const u16x16 *words = (const u16x16 *)(block + GROUP_SCALE_BYTES);
    if (format == INT8) return words[2 * word + half];
    return words[word] >> 4 * half & 0x0f0f;
}

// Input 4 * word + byte of a block, still to be multiplied by the outputs' scales.
INLINE f32x8 dequantize(int format, const uint8_t *block, int word, int byte, int half) {
    u32x8 scales = (u32x8)load_group_scales(block, half);
    f32x8 scale = to_float((i32x8)(scales << (byte < 2 ? 16 : 0)) >> 16);
    i32x8 stored = (i32x8)((u32x8)load_words(format, block, word, half) >> 8 * byte & 0xff);
    return multiply_add(to_float(stored), scale, scale * (float)-offset_of(format));
}

// Writes a quantized panel as an fp32 one of whole blocks, without the outputs' scales.
void unpack_panel(const struct weight *w, const uint8_t *panel, float *to);
