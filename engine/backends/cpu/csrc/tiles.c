#include "tiles.h"

#define EACH_ROW UNROLLED for (int r = 0; r < rows; r++)
#define EACH_HALF UNROLLED for (int half = 0; half < 2; half++)

INLINE void float_tile(int format, int rows, const struct tile *tile, f32x8 (*out)[2]) {
    const float *x = tile->x;
    const uint8_t *panel = tile->panel, *ahead = tile->ahead;
    size_t inputs = tile->inputs, pace = tile->pace;
    f32x8 sums[FLOAT_TILE_ROWS][2] = {0};
    _Pragma("GCC unroll 4") for (size_t k = 0; k < inputs; k++, ahead += pace) {
        __builtin_prefetch(ahead);
        f32x8 w[2];
        EACH_HALF w[half] = load_floats(format, panel, k, half);
        EACH_ROW {
            f32x8 value = splat(x[r * inputs + k]);
            EACH_HALF sums[r][half] = add_product(sums[r][half], value, w[half]);
        }
    }
    EACH_ROW EACH_HALF out[r][half] = sums[r][half];
}

// For so few rows that unpacking the panel into memory first would cost more than the product.
INLINE void dequantizing_tile(int format, int rows, const struct tile *tile, f32x8 (*out)[2]) {
    const float *x = tile->x;
    const uint8_t *block = first_block(tile->panel), *ahead = tile->ahead;
    size_t inputs = tile->inputs;
    f32x8 sums[DEQUANTIZING_TILE_ROWS][2] = {0};
    for (size_t k = 0; k < inputs; block += block_bytes(format)) {
        __builtin_prefetch(ahead + block_bytes(format) - CACHE_LINE);
        for (int word = 0; word < BLOCK / 4; word++, k += 4) {
            __builtin_prefetch(ahead + word * block_bytes(format) / (BLOCK / 4));
            UNROLLED for (int byte = 0; byte < 4; byte++) EACH_HALF {
                f32x8 w = dequantize(format, block, word, byte, half);
                EACH_ROW sums[r][half] = add_product(sums[r][half], splat(x[r * inputs + k + byte]), w);
            }
        }
        ahead += block_bytes(format);
    }
    EACH_ROW EACH_HALF out[r][half] = sums[r][half];
}

// One multiply and one add for 32 products. The 16-bit sums wrap on the way, and end in range: see GROUP_LENGTH.
INLINE void integer_tile(int format, int rows, const struct tile *tile, f32x8 (*out)[2]) {
    const struct block *x = tile->x;
    const uint8_t *block = first_block(tile->panel), *ahead = tile->ahead;
    size_t blocks = tile->inputs / BLOCK, pace = tile->pace;
    EACH_ROW EACH_HALF out[r][half] = splat(0);
    for (const struct block *end = x + blocks; x < end; x++, block += block_bytes(format)) {
        u16x16 sums[INTEGER_TILE_ROWS][2];
        EACH_ROW EACH_HALF sums[r][half] = splat_four_bytes(x[r * blocks].start);
        UNROLLED for (int word = 0; word < BLOCK / 4; word++) {
            if (format == INT8 || word % 2) {
                __builtin_prefetch(ahead);
                ahead += pace;
            }
            u16x16 w[2];
            EACH_HALF w[half] = load_words(format, block, word, half);
            EACH_ROW {
                u16x16 values = splat_four_bytes(x[r * blocks].values + 4 * word);
                EACH_HALF sums[r][half] = add_byte_products(sums[r][half], w[half], values);
            }
        }
        __builtin_prefetch(ahead);
        ahead += pace / 2;
        i16x16 scales[2];
        EACH_HALF scales[half] = load_group_scales(block, half);
        EACH_ROW {
            f32x8 step = splat(x[r * blocks].scale);
            EACH_HALF out[r][half] = multiply_add(to_float(dot_halves((i16x16)sums[r][half], scales[half])), step, out[r][half]);
        }
    }
}

// The number of rows must be a constant for the sums to live in registers.
#define KERNEL(name, body, format, most_rows)                       \
    static void name(const struct tile *tile, f32x8(*out)[2]) {     \
        switch (tile->rows) {                                       \
            case 1: body(format, 1, tile, out); break;              \
            case 2: body(format, 2, tile, out); break;              \
            case 3: body(format, 3, tile, out); break;              \
            case 4: body(format, 4, tile, out); break;              \
            case 5: if (most_rows >= 5) body(format, 5, tile, out); break; \
            case 6: if (most_rows >= 6) body(format, 6, tile, out); break; \
        }                                                           \
    }

KERNEL(fp32_floats, float_tile, FP32, FLOAT_TILE_ROWS)
KERNEL(bf16_floats, float_tile, BF16, FLOAT_TILE_ROWS)
KERNEL(int8_floats, dequantizing_tile, INT8, DEQUANTIZING_TILE_ROWS)
KERNEL(int4_floats, dequantizing_tile, INT4, DEQUANTIZING_TILE_ROWS)
KERNEL(int8_integers, integer_tile, INT8, INTEGER_TILE_ROWS)
KERNEL(int4_integers, integer_tile, INT4, INTEGER_TILE_ROWS)

const tile_kernel float_kernels[4] = {fp32_floats, bf16_floats, int8_floats, int4_floats};
const tile_kernel integer_kernels[4] = {[INT8] = int8_integers, [INT4] = int4_integers};
