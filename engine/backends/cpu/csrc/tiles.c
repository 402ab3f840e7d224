#include "tiles.h"

#define EACH_ROW UNROLLED for (int r = 0; r < rows; r++)
#define EACH_SLICE(t) ROLLED for (int slice = 0; slice < (t).slices; slice++, advance(&(t)))

INLINE void advance(struct tile *t) {
    next_slice(&t->strip);
    next_slice(&t->ahead);
}

INLINE struct cursor panel_of(int format, const struct tile *t, int vector) {
    struct cursor at = t->strip;
    at.run += vector / PARTS * (format == FP32 ? t->to_next_panel : run_bytes(format));
    at.group_scales += vector / PARTS * block_side_bytes(format);
    return at;
}

// One address serves three rows, since an address for each would not leave enough registers.
struct rows {
    const uint8_t *thirds[(FLOAT_TILE_ROWS + 2) / 3];
    size_t bytes;
};

#define EACH_THIRD UNROLLED for (int i = 0; 3 * i < rows; i++)

INLINE struct rows open_rows(int rows, const struct tile *t) {
    struct rows x = {.bytes = t->row_bytes};
    EACH_THIRD x.thirds[i] = t->x + 3 * i * x.bytes;
    return x;
}

INLINE const uint8_t *row_of(const struct rows *x, int row) { return x->thirds[row / 3] + row % 3 * x->bytes; }

// The empty assembly keeps the compiler from giving each row an address after all.
INLINE void skip_inputs(int rows, struct rows *x, size_t bytes) {
    EACH_THIRD {
        x->thirds[i] += bytes;
        __asm__("" : "+r"(x->thirds[i]));
    }
    __asm__ volatile("" : "+r"(x->bytes));
}

INLINE void prefetch_slice(int format, const struct tile *t) {
    UNROLLED for (size_t at = 0; at < TILE_PANELS * run_bytes(format); at += CACHE_LINE)
        if (!at || at < t->ahead.to_next_slice)
            UNROLLED for (int run = 0; run < STRIPES; run++)
                __builtin_prefetch(t->ahead.run + run * t->ahead.to_next_run + at);
    if (is_quantized(format))
        UNROLLED for (size_t at = 0; at < TILE_PANELS * block_side_bytes(format); at += CACHE_LINE)
            __builtin_prefetch(t->ahead.group_scales + at);
}

INLINE void float_tile(int format, int rows, struct tile t, f32v (*out)[TILE_VECTORS]) {
    f32v sums[FLOAT_TILE_ROWS][TILE_VECTORS] = {0};
    struct rows x = open_rows(rows, &t);
    EACH_SLICE(t) {
        prefetch_slice(format, &t);
        UNROLLED for (int k = 0; k < FLOAT_SLICE; k++) {
            f32v w[TILE_VECTORS];
            EACH_VECTOR w[v] = load_floats(format, panel_of(format, &t, v), k, v % PARTS);
            EACH_ROW {
                float value = ((const float *)row_of(&x, r))[k];
                EACH_VECTOR sums[r][v] = add_product(sums[r][v], value, w[v]);
            }
        }
        skip_inputs(rows, &x, FLOAT_SLICE * sizeof(float));
    }
    EACH_ROW EACH_VECTOR out[r][v] = sums[r][v];
}

#ifdef WITH_BF16
INLINE void bf16_tile(int format, int rows, struct tile t, f32v (*out)[TILE_VECTORS]) {
    f32v sums[FLOAT_TILE_ROWS][TILE_VECTORS] = {0};
    struct rows x = open_rows(rows, &t);
    EACH_SLICE(t) {
        prefetch_slice(format, &t);
        UNROLLED for (int k = 0; k < FLOAT_SLICE; k += 2) {
            u32v w[TILE_VECTORS];
            EACH_VECTOR w[v] = load_words(find_floats(format, panel_of(format, &t, v), k), v % PARTS);
            EACH_ROW {
                u32v values = splat_word(row_of(&x, r) + k * sizeof(uint16_t));
                EACH_VECTOR sums[r][v] = add_bf16_products(sums[r][v], w[v], values);
            }
        }
        skip_inputs(rows, &x, FLOAT_SLICE * sizeof(uint16_t));
    }
    EACH_ROW EACH_VECTOR out[r][v] = sums[r][v];
}
#endif

// For so few rows that unpacking the panels into memory first would cost more than the product.
INLINE void dequantizing_tile(int format, int rows, struct tile t, f32v (*out)[TILE_VECTORS]) {
    f32v sums[DEQUANTIZING_TILE_ROWS][TILE_VECTORS] = {0};
    EACH_SLICE(t) {
        prefetch_slice(format, &t);
        ROLLED for (int quad = 0; quad < QUADS; quad++, t.x += 4 * sizeof(float))
            UNROLLED for (int byte = 0; byte < 4; byte++) EACH_VECTOR {
                f32v w = dequantize(format, panel_of(format, &t, v), quad, byte, v % PARTS);
                EACH_ROW {
                    float value = ((const float *)(t.x + r * t.row_bytes))[byte];
                    sums[r][v] = add_product(sums[r][v], value, w);
                }
            }
    }
    EACH_ROW EACH_VECTOR out[r][v] = sums[r][v];
}

// `product` is exact: a block's two groups, each times its weights' scale.
INLINE f32v add_block(f32v total, i32v product, const struct block *x) {
    return multiply_add_v(to_float_v(product), splat_v(x->scale), total);
}

#ifdef DOT_VECTORS

#define EACH_HELD UNROLLED for (int v = 0; v < DOT_VECTORS; v++)
#define EACH_GROUP UNROLLED for (int group = 0; group < 2; group++)

// One block of weights stays in registers while all rows pass it, so it is unpacked once. The totals stay in memory.
INLINE void multiply_block(int format, const struct tile *t, int first, f32v (*totals)[TILE_VECTORS]) {
    u32v w[DOT_VECTORS][2][QUADS / 2];
    i16v scales[DOT_VECTORS];
    EACH_HELD {
        struct cursor at = panel_of(format, t, first + v);
        int part = (first + v) % PARTS;
        scales[v] = load_group_scales(at, part);
        UNROLLED for (int i = 0; i < QUADS / 2; i++) {
            u32v a = (u32v)load_quad(format, at, 2 * i, part), b = (u32v)load_quad(format, at, 2 * i + 1, part);
            w[v][0][i] = dot_operand(low_halves(a, b), offset_of(format));
            w[v][1][i] = dot_operand(high_halves(a, b), offset_of(format));
        }
    }
    ROLLED for (int r = 0; r < t->rows; r++) {
        const struct block *x = (const struct block *)(t->x + r * t->row_bytes);
        if (!first) __builtin_prefetch(x + 2);
        i32v sums[DOT_VECTORS][2];
        EACH_GROUP EACH_HELD sums[v][group] = begin_dot(x->start + group);
        UNROLLED for (int i = 0; i < QUADS / 2; i++)
            EACH_GROUP EACH_HELD sums[v][group] = add_dot(sums[v][group], w[v][group][i], x->values + 16 * group, i);
        f32v updated[DOT_VECTORS];
        EACH_HELD updated[v] = add_block(totals[r][first + v], scale_groups(sums[v][0], sums[v][1], scales[v]), x);
        EACH_HELD totals[r][first + v] = updated[v];
    }
}

INLINE void dot_tile(int format, struct tile t, f32v (*out)[TILE_VECTORS]) {
    memset(out, 0, t.rows * sizeof *out);
    EACH_SLICE(t) {
        prefetch_slice(format, &t);
        UNROLLED for (int first = 0; first < TILE_VECTORS; first += DOT_VECTORS) multiply_block(format, &t, first, out);
        t.x += sizeof(struct block);
    }
}

#define INTEGER_KERNEL(format) \
    static void integers_##format(const struct tile *tile, f32v (*out)[TILE_VECTORS]) { dot_tile(format, *tile, out); }

#else

// One multiply and one add for a vector of products. The 16-bit sums wrap on the way, and end in range: see
// GROUP_LENGTH.
INLINE void integer_tile(int format, int rows, struct tile t, f32v (*out)[TILE_VECTORS]) {
    f32v totals[INTEGER_TILE_ROWS][PARTS] = {0};
    EACH_SLICE(t) {
        prefetch_slice(format, &t);
        const struct block *x[INTEGER_TILE_ROWS];
        u16v sums[INTEGER_TILE_ROWS][PARTS];
        EACH_ROW x[r] = (const struct block *)(t.x + r * t.row_bytes);
        EACH_ROW EACH_PART sums[r][part] = (u16v)splat_word(x[r]->start);
        UNROLLED for (int quad = 0; quad < QUADS; quad++) {
            u16v w[PARTS];
            EACH_PART w[part] = load_quad(format, t.strip, quad, part);
            EACH_ROW {
                u16v values = (u16v)splat_word(x[r]->values + 4 * quad);
                EACH_PART sums[r][part] = add_byte_products(sums[r][part], w[part], values);
            }
        }
        EACH_ROW EACH_PART {
            i32v product = dot_halves((i16v)sums[r][part], load_group_scales(t.strip, part));
            totals[r][part] = add_block(totals[r][part], product, x[r]);
        }
        t.x += sizeof(struct block);
    }
    EACH_ROW EACH_PART out[r][part] = totals[r][part];
}

#define INTEGER_KERNEL(format) KERNEL(integers_##format, integer_tile, format, INTEGER_TILE_ROWS)

#endif

// The number of rows must be a constant for the sums to live in registers.
#define ROWS(n, body, format, most) \
    if (n <= most && tile->rows == n) return body(format, n, *tile, out);
#define FOUR_ROWS(n, ...) \
    ROWS(n + 1, __VA_ARGS__) ROWS(n + 2, __VA_ARGS__) ROWS(n + 3, __VA_ARGS__) ROWS(n + 4, __VA_ARGS__)
#define KERNEL(name, ...)                                                             \
    static void name(const struct tile *tile, f32v (*out)[TILE_VECTORS]) {            \
        FOUR_ROWS(0, __VA_ARGS__) FOUR_ROWS(4, __VA_ARGS__) FOUR_ROWS(8, __VA_ARGS__) \
    }

KERNEL(floats_FP32, float_tile, FP32, FLOAT_TILE_ROWS)
KERNEL(floats_BF16, float_tile, BF16, FLOAT_TILE_ROWS)
#ifdef WITH_BF16
KERNEL(bf16_pairs, bf16_tile, BF16, FLOAT_TILE_ROWS)
#endif

#define DEQUANTIZING_KERNEL(format) KERNEL(floats_##format, dequantizing_tile, format, DEQUANTIZING_TILE_ROWS)
QUANTIZED_FORMATS(DEQUANTIZING_KERNEL)
QUANTIZED_FORMATS(INTEGER_KERNEL)

#define ENTRIES(format) [UNROUNDED][format] = floats_##format, [TO_INT8][format] = integers_##format,

const tile_kernel tile_kernels[ROUNDINGS][FORMATS] = {
    [UNROUNDED][FP32] = floats_FP32,
    [UNROUNDED][BF16] = floats_BF16,
#ifdef WITH_BF16
    [TO_BF16][BF16] = bf16_pairs,
#endif
    QUANTIZED_FORMATS(ENTRIES)
};
