#include "tiles.h"

#define EACH_ROW UNROLLED for (int r = 0; r < rows; r++)
#define EACH_HALF UNROLLED for (int half = 0; half < 2; half++)

// Asks for a run that is at most `lines` long.
INLINE void prefetch_run(struct cursor ahead, int run, int lines) {
    const uint8_t *start = ahead.run + run * ahead.to_next_run;
    __builtin_prefetch(start);
    for (int at = CACHE_LINE; at < lines * CACHE_LINE && at < ahead.to_next_block; at += CACHE_LINE)
        __builtin_prefetch(start + at);
}

INLINE void prefetch_block(int format, struct cursor ahead) {
    UNROLLED for (int run = 0; run < STRIPES; run++) prefetch_run(ahead, run, run_bytes(format) / CACHE_LINE);
    __builtin_prefetch(ahead.group_scales);
}

INLINE void float_tile(int format, int rows, const struct tile *tile, f32x8 (*out)[2]) {
    struct cursor at = tile->panel, ahead = tile->ahead;
    size_t width = tile->blocks * BLOCK;
    f32x8 sums[FLOAT_TILE_ROWS][2] = {0};
    for (const float *x = tile->x, *end = x + width; x < end; next_block(&at), next_block(&ahead))
        ROLLED for (int run = 0; run < STRIPES; run++, x += RUN) {
            prefetch_run(ahead, run, run_bytes(format) / CACHE_LINE);
            UNROLLED for (int k = 0; k < RUN; k++) {
                f32x8 w[2];
                EACH_HALF w[half] = load_floats(format, at.run + run * at.to_next_run, k, half);
                EACH_ROW {
                    f32x8 value = splat(x[r * width + k]);
                    EACH_HALF sums[r][half] = add_product(sums[r][half], value, w[half]);
                }
            }
        }
    EACH_ROW EACH_HALF out[r][half] = sums[r][half];
}

// For so few rows that unpacking the panel into memory first would cost more than the product.
INLINE void dequantizing_tile(int format, int rows, const struct tile *tile, f32x8 (*out)[2]) {
    struct cursor at = tile->panel, ahead = tile->ahead;
    size_t width = tile->blocks * BLOCK;
    f32x8 sums[DEQUANTIZING_TILE_ROWS][2] = {0};
    for (const float *x = tile->x, *end = x + width; x < end; next_block(&at), next_block(&ahead)) {
        prefetch_block(format, ahead);
        ROLLED for (int quad = 0; quad < QUADS; quad++, x += 4)
            UNROLLED for (int byte = 0; byte < 4; byte++) EACH_HALF {
                f32x8 w = dequantize(format, at, quad, byte, half);
                EACH_ROW sums[r][half] = add_product(sums[r][half], splat(x[r * width + byte]), w);
            }
    }
    EACH_ROW EACH_HALF out[r][half] = sums[r][half];
}

// One multiply and one add for 32 products. The 16-bit sums wrap on the way, and end in range: see GROUP_LENGTH.
INLINE void integer_tile(int format, int rows, const struct tile *tile, f32x8 (*out)[2]) {
    struct cursor at = tile->panel, ahead = tile->ahead;
    size_t width = tile->blocks;
    f32x8 totals[INTEGER_TILE_ROWS][2] = {0};
    for (const struct block *x = tile->x, *end = x + width; x < end; x++, next_block(&at), next_block(&ahead)) {
        prefetch_block(format, ahead);
        u16x16 sums[INTEGER_TILE_ROWS][2];
        EACH_ROW EACH_HALF sums[r][half] = splat_four_bytes(x[r * width].start);
        UNROLLED for (int quad = 0; quad < QUADS; quad++) {
            u16x16 w[2];
            EACH_HALF w[half] = load_quad(format, at, quad, half);
            EACH_ROW {
                u16x16 values = splat_four_bytes(x[r * width].values + 4 * quad);
                EACH_HALF sums[r][half] = add_byte_products(sums[r][half], w[half], values);
            }
        }
        EACH_ROW EACH_HALF {
            f32x8 both_groups = to_float(dot_halves((i16x16)sums[r][half], load_group_scales(at, half)));
            totals[r][half] = multiply_add(both_groups, splat(x[r * width].scale), totals[r][half]);
        }
    }
    EACH_ROW EACH_HALF out[r][half] = totals[r][half];
}

// The number of rows must be a constant for the sums to live in registers.
#define KERNEL(name, body, format, most_rows)                                   \
    static void name(const struct tile *tile, f32x8 (*out)[2]) {                \
        if (tile->rows == 1) body(format, 1, tile, out);                        \
        else if (tile->rows == 2) body(format, 2, tile, out);                   \
        else if (tile->rows == 3) body(format, 3, tile, out);                   \
        else if (tile->rows == 4 || most_rows == 4) body(format, 4, tile, out); \
        else if (tile->rows == 5) body(format, 5, tile, out);                   \
        else body(format, 6, tile, out);                                        \
    }

KERNEL(fp32_floats, float_tile, FP32, FLOAT_TILE_ROWS)
KERNEL(bf16_floats, float_tile, BF16, FLOAT_TILE_ROWS)
KERNEL(int8_floats, dequantizing_tile, INT8, DEQUANTIZING_TILE_ROWS)
KERNEL(int4_floats, dequantizing_tile, INT4, DEQUANTIZING_TILE_ROWS)
KERNEL(int8_integers, integer_tile, INT8, INTEGER_TILE_ROWS)
KERNEL(int4_integers, integer_tile, INT4, INTEGER_TILE_ROWS)

const tile_kernel float_kernels[4] = {fp32_floats, bf16_floats, int8_floats, int4_floats};
const tile_kernel integer_kernels[4] = {[INT8] = int8_integers, [INT4] = int4_integers};
