// From a checkpoint's rows to panels, and back for the embedding.
#include "ops.h"

struct packing {
    const struct weight *weight;
    const void *rows;
    int rows_are_bf16;
};

// Fills `to` with a panel in the fp32 layout, padded with zeros to whole blocks.
static void gather(const struct packing *job, int panel, float *to) {
    const struct weight *w = job->weight;
    int width = panel_outputs(w);
    memset(to, 0, unpacked_bytes(w));
    for (int lane = 0; lane < PANEL; lane++) {
        int output = panel * width + lane % width;
        if (output >= w->outputs) continue;
        size_t start = (size_t)(output + lane / width * w->outputs) * w->inputs;
        for (int k = 0, inputs = w->inputs; k < inputs; k++) {
            uint32_t bits = job->rows_are_bf16 ? (uint32_t)((const uint16_t *)job->rows)[start + k] << 16
                                               : ((const uint32_t *)job->rows)[start + k];
            memcpy(to + k * PANEL + lane, &bits, sizeof bits);
        }
    }
}

INLINE u32x8 round_to_bf16(f32x8 v) { return ((u32x8)v + 0x7fff + ((u32x8)v >> 16 & 1)) >> 16; }

// The i-th weight of a block's group, for 8 outputs.
INLINE f32x8 member(const float *block, int group, int i) { return load(block + (i / 2 * 4 + group * 2 + i % 2) * PANEL); }

INLINE i32x8 level(int format, f32x8 v) {
    float top = offset_of(format) - 1, bottom = format == INT8 ? -top : -top - 1;
    return nearest(smaller(larger(v, splat(bottom)), splat(top)));
}

INLINE f32x8 inverse(f32x8 v) { return choose(magnitude(v) > 1e-30f, 1.0f / v, splat(0)); }

// The smallest step that holds a group. For int4 its sign puts the largest weight on the side that reaches to -8.
static f32x8 least_step(int format, const float *block, int group) {
    f32x8 peak = {0}, squares = {0};
    for (int i = 0; i < BLOCK / 2; i++) {
        f32x8 v = member(block, group, i);
        peak = choose(magnitude(v) > magnitude(peak), v, peak);
        squares += v * v;
    }
    if (format == INT4) return peak / -8.0f;
    return larger(magnitude(peak) / 127.0f, square_root(squares) / GROUP_LENGTH);
}

// Of the group scales near the least one, that with the smallest squared error. int8 may only go up, for GROUP_LENGTH.
static i32x8 best_group_scale(int format, const float *block, int group, f32x8 output_scale) {
    f32x8 least = least_step(format, block, group) * inverse(output_scale);
    f32x8 best = {0}, best_error = splat(INFINITY);
    for (int attempt = 0; attempt < 4; attempt++) {
        f32x8 wanted = format == INT8 ? least + (0.5f + attempt) : least * (0.92f + 0.05f * attempt);
        f32x8 scale = to_float(level(INT8, wanted));
        f32x8 step = scale * output_scale, per_step = inverse(step), error = {0};
        for (int i = 0; i < BLOCK / 2; i++) {
            f32x8 v = member(block, group, i), miss = v - to_float(level(format, v * per_step)) * step;
            error = multiply_add(miss, miss, error);
        }
        best = choose(error < best_error, scale, best);
        best_error = smaller(error, best_error);
    }
    return nearest(best);
}

static void quantize_block(int format, const float *from, f32x8 output_scale, int half, uint8_t *block) {
    f32x8 per_step[2];
    for (int group = 0; group < 2; group++) {
        i32x8 scale = best_group_scale(format, from, group, output_scale);
        per_step[group] = inverse(to_float(scale) * output_scale);
        for (int lane = 0; lane < 8; lane++) block[PANEL * half + 2 * lane + group] = (uint8_t)scale[lane];
    }
    u32x8 *words = (u32x8 *)(block + GROUP_SCALE_BYTES);
    for (int word = 0; word < BLOCK / 4; word++) {
        u32x8 packed = {0};
        UNROLLED for (int byte = 0; byte < 4; byte++) {
            i32x8 stored = level(format, load(from + (4 * word + byte) * PANEL) * per_step[byte / 2]) + offset_of(format);
            packed |= (u32x8)stored << 8 * byte;
        }
        if (format == INT8) words[2 * word + half] = packed;
        else if (half) words[word] |= packed << 4;
        else words[word] = packed;
    }
}

// What `turn_row` does to a row, for 16 outputs at once.
static void turn_panel(f32x8 *v, int blocks) {
    const int vectors = BLOCK * PANEL / 8;
    for (int b = 0; b < blocks; b++, v += vectors) {
        for (int i = 0; i < vectors; i++) v[i] *= HADAMARD_SCALE;
        for (int gap = PANEL / 8; gap < vectors; gap *= 2)
            for (int start = 0; start < vectors; start += 2 * gap)
                for (int i = start; i < start + gap; i++) butterfly(&v[i], &v[i + gap]);
    }
}

static void quantize_panel(const struct weight *w, float *from, uint8_t *panel) {
    int blocks = ceil_div(w->inputs, BLOCK);
    turn_panel((f32x8 *)from, blocks);
    for (int half = 0; half < 2; half++, from += 8) {
        f32x8 widest = {0};
        for (int group = 0; group < 2 * blocks; group++)
            widest = larger(widest, magnitude(least_step(w->format, from + group / 2 * BLOCK * PANEL, group % 2)));
        f32x8 output_scale = widest / 127.0f;
        store((float *)panel + 8 * half, output_scale);
        for (int b = 0; b < blocks; b++) {
            uint8_t *block = (uint8_t *)first_block(panel) + b * block_bytes(w->format);
            quantize_block(w->format, from + b * BLOCK * PANEL, output_scale, half, block);
        }
    }
}

static void pack_panel(const void *argument, int index, void *scratch) {
    const struct packing *job = argument;
    const struct weight *w = job->weight;
    uint8_t *panel = w->data + index * panel_bytes(w);
    float *floats = scratch;
    gather(job, index, floats);
    if (w->format == FP32) memcpy(panel, floats, panel_bytes(w));
    else if (w->format == BF16)
        for (int k = 0; k < w->inputs; k++, floats += PANEL)
            ((u32x8 *)panel)[k] = round_to_bf16(load(floats)) | round_to_bf16(load(floats + 8)) << 16;
    else quantize_panel(w, floats, panel);
}

EXPORT size_t packed_bytes(const struct weight *w) { return panel_count(w) * panel_bytes(w); }

EXPORT int pack(struct pool *pool, const struct weight *w, const void *rows, int rows_are_bf16) {
    if (!reserve_thread_scratch(pool, unpacked_bytes(w))) return OUT_OF_MEMORY;
    parallel_for(pool, panel_count(w), pack_panel, &(struct packing){w, rows, rows_are_bf16});
    return OK;
}

INLINE void unpack_blocks(int format, int blocks, const uint8_t *restrict block, float *restrict to) {
    for (int b = 0; b < blocks; b++, block += block_bytes(format), to += BLOCK * PANEL)
        UNROLLED for (int half = 0; half < 2; half++)
            UNROLLED for (int word = 0; word < BLOCK / 4; word++)
                UNROLLED for (int byte = 0; byte < 4; byte++)
                    store(to + (4 * word + byte) * PANEL + 8 * half, dequantize(format, block, word, byte, half));
}

void unpack_panel(const struct weight *w, const uint8_t *panel, float *to) {
    if (w->format == INT8) unpack_blocks(INT8, ceil_div(w->inputs, BLOCK), first_block(panel), to);
    else unpack_blocks(INT4, ceil_div(w->inputs, BLOCK), first_block(panel), to);
}
