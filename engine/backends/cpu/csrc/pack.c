// From a checkpoint's rows to panels, and back for the embedding.
#include "coded.h"
#include "ops.h"

struct packing {
    const struct weight *weight;
    const void *rows;
    int rows_are_bf16;
};

// Fills `to` with an unpacked panel.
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

// The i-th weight of a block's group, for 8 outputs.
INLINE f32x8 member(const float *block, int group, int i) {
    return load(block + (i / 2 * 4 + group * 2 + i % 2) * PANEL);
}

INLINE i32x8 level(int format, f32x8 v) {
    float top = offset_of(format) - 1, bottom = format == INT8 ? -top : -top - 1;
    return nearest(smaller(larger(v, splat(bottom)), splat(top)));
}

INLINE f32x8 inverse(f32x8 v) { return choose(magnitude(v) > 1e-30f, 1.0f / v, splat(0)); }

// The smallest step that holds a group. Below int8, its sign puts the largest weight on the side with more levels.
static f32x8 least_step(int format, const float *block, int group) {
    f32x8 peak = {0}, squares = {0};
    for (int i = 0; i < BLOCK / 2; i++) {
        f32x8 v = member(block, group, i);
        peak = choose(magnitude(v) > magnitude(peak), v, peak);
        squares += v * v;
    }
    if (format != INT8) return peak / (float)-offset_of(format);
    return larger(magnitude(peak) / 127.0f, square_root(squares) / GROUP_LENGTH);
}

// Of the group scales near the least one, that with the smallest squared error. int8 may only go up, for GROUP_LENGTH.
static i32x8 best_group_scale(int format, const float *block, int group, f32x8 output_scale) {
    f32x8 least = least_step(format, block, group) * inverse(output_scale);
    f32x8 best = {0}, best_error = splat(INFINITY);
    for (int attempt = 0; attempt < 4; attempt++) {
        float times = format == INT6 ? 0.99f + 0.02f * attempt : 0.92f + 0.05f * attempt;
        f32x8 wanted = format == INT8 ? least + (0.5f + attempt) : least * times;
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

// A block's quads must come in order.
INLINE void store_quad(int format, struct cursor to, int quad, int half, u32x8 bytes) {
    u32x8 *words = (u32x8 *)find_quad(format, to, quad) + half, *tops = (u32x8 *)find_top_bits(to, quad) + half;
    u32x8 low = bytes & 0x0f0f0f0f, top = bytes >> 4 & 0x03030303;
    if (format == INT8) *words = bytes;
    else if (quad % 2) *words |= low << 4;
    else *words = low;
    if (format == INT6 && quad % 4) *tops |= top << quad % 4 * 2;
    else if (format == INT6) *tops = top;
}

static void quantize_block(int format, const float *from, f32x8 output_scale, int half, struct cursor to) {
    f32x8 per_step[2];
    for (int group = 0; group < 2; group++) {
        i32x8 scale = best_group_scale(format, from, group, output_scale);
        per_step[group] = inverse(to_float(scale) * output_scale);
        for (int lane = 0; lane < 8; lane++) to.group_scales[PANEL * half + 2 * lane + group] = (uint8_t)scale[lane];
    }
    for (int quad = 0; quad < QUADS; quad++) {
        u32x8 packed = {0};
        UNROLLED for (int byte = 0; byte < 4; byte++) {
            i32x8 levels = level(format, load(from + (4 * quad + byte) * PANEL) * per_step[byte / 2]);
            packed |= (u32x8)(levels + offset_of(format)) << 8 * byte;
        }
        store_quad(format, to, quad, half, packed);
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

static void quantize_panel(const struct weight *w, int panel, float *from) {
    int blocks = block_count(w);
    turn_panel((f32x8 *)from, blocks);
    for (int half = 0; half < 2; half++, from += 8) {
        f32x8 widest = {0};
        for (int group = 0; group < 2 * blocks; group++)
            widest = larger(widest, magnitude(least_step(w->format, from + group / 2 * BLOCK * PANEL, group % 2)));
        f32x8 output_scale = widest / 127.0f;
        store(output_scales(w, panel) + 8 * half, output_scale);
        struct cursor to = open_panel(w, panel);
        for (int b = 0; b < blocks; b++, next_slice(&to))
            quantize_block(w->format, from + b * BLOCK * PANEL, output_scale, half, to);
    }
}

static void copy_panel(const struct weight *w, int panel, const u32x8 *from) {
    struct cursor to = open_panel(w, panel);
    for (int slice = 0; slice < slice_count(w); slice++, next_slice(&to))
        for (int input = 0; input < FLOAT_SLICE; input += 2, from += 4) {
            u32x8 *words = (u32x8 *)find_floats(w->format, to, input);
            if (w->format == FP32) memcpy(words, from, run_bytes(FP32));
            else for (int i = 0; i < 2; i++) words[i] = ROUND_TO_BF16(from[i]) | ROUND_TO_BF16(from[i + 2]) << 16;
        }
}

static void pack_panel(const void *argument, int panel, void *scratch) {
    const struct packing *job = argument;
    gather(job, panel, scratch);
    if (is_quantized(job->weight->format)) quantize_panel(job->weight, panel, scratch);
    else copy_panel(job->weight, panel, scratch);
}

EXPORT size_t packed_bytes(const struct weight *w) {
    return STRIPES * stripe_bytes(w) + (is_quantized(w->format) ? strip_count(w) * scale_bytes(w) : 0);
}

EXPORT int pack(struct pool *pool, const struct weight *w, const void *rows, int rows_are_bf16) {
    if (!reserve_thread_scratch(pool, unpacked_bytes(w))) return OUT_OF_MEMORY;
    parallel_for(pool, panel_count(w), pack_panel, &(struct packing){w, rows, rows_are_bf16});
    return OK;
}

// Rows that are rounded already, as the planes of turned `Codes`.
struct rounded {
    const struct weight *weight;
    const uint32_t *words;
    const float *scales;
    const int8_t *steps;
};

INLINE void copy_rounded(int format, const struct rounded *job, int panel, int half) {
    const struct weight *w = job->weight;
    int bits = format == INT6 ? 6 : 4, blocks = block_count(w), width = panel_outputs(w);
    size_t rows[8];
    for (int i = 0, lane = 8 * half; i < 8; i++, lane++) {
        rows[i] = min(panel * width + lane % width, w->outputs - 1) + lane / width * w->outputs;
        output_scales(w, panel)[lane] = job->scales[rows[i]];
    }
    struct cursor to = open_panel(w, panel);
    for (int b = 0; b < blocks; b++, next_slice(&to)) {
        u32x8 words[6] = {0};
        for (int i = 0; i < 8; i++) {
            for (int word = 0; word < bits; word++) words[word][i] = job->words[(rows[i] * blocks + b) * bits + word];
            memcpy(to.group_scales + PANEL * half + 2 * i, job->steps + 2 * (rows[i] * blocks + b), 2);
        }
        UNROLLED for (int quad = 0; quad < QUADS; quad++) {
            u32x8 packed = {0};
            UNROLLED for (int byte = 0; byte < 4; byte++)
                packed |= BITS_AT(words, 1, bits, (byte / 2 * (BLOCK / 2) + 2 * quad + byte % 2) * bits) << 8 * byte;
            store_quad(format, to, quad, half, packed);
        }
    }
}

static void pack_rounded_panel(const void *argument, int panel, void *scratch) {
    const struct rounded *job = argument;
    for (int half = 0; half < 2; half++)
        if (job->weight->format == INT6) copy_rounded(INT6, job, panel, half);
        else copy_rounded(INT4, job, panel, half);
}

EXPORT void pack_rounded(struct pool *pool, const struct weight *w, const uint32_t *words, const float *scales,
                         const int8_t *steps) {
    parallel_for(pool, panel_count(w), pack_rounded_panel, &(struct rounded){w, words, scales, steps});
}

INLINE void unpack_blocks(int format, int blocks, struct cursor at, float *restrict to) {
    for (int b = 0; b < blocks; b++, next_slice(&at), to += BLOCK * PANEL) {
        // A copy that the stores can't alias, so that the scales are converted once.
        uint8_t scales[GROUP_SCALE_BYTES + 2 * CACHE_LINE];
        struct cursor block = at;
        block.group_scales = memcpy(scales, at.group_scales, block_side_bytes(format));
        ROLLED for (int quad = 0; quad < QUADS; quad++)
            EACH_PART UNROLLED for (int byte = 0; byte < 4; byte++)
                store_v(to + (4 * quad + byte) * PANEL + LANES * part, dequantize(format, block, quad, byte, part));
    }
}

void unpack_panel(const struct weight *w, int panel, float *to) {
    if (w->format == INT8) unpack_blocks(INT8, block_count(w), open_panel(w, panel), to);
    else if (w->format == INT6) unpack_blocks(INT6, block_count(w), open_panel(w, panel), to);
    else if (w->format == INT4) unpack_blocks(INT4, block_count(w), open_panel(w, panel), to);
    else decode_panel(w, panel, to);
}
