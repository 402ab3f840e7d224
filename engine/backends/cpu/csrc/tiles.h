// The inner loops: a few rows of activations times TILE_PANELS panels.
#pragma once

#include "activations.h"

#define TILE_VECTORS (TILE_PANELS * PARTS)
#define DEQUANTIZING_TILE_ROWS 4
#define MOST_TILE_ROWS (FLOAT_TILE_ROWS > INTEGER_TILE_ROWS ? FLOAT_TILE_ROWS : INTEGER_TILE_ROWS)
#define EACH_PANEL UNROLLED for (int p = 0; p < TILE_PANELS; p++)
#define EACH_VECTOR UNROLLED for (int v = 0; v < TILE_VECTORS; v++)

struct tile {
    struct cursor strip;   // its first panel
    size_t to_next_panel;  // of FP32 alone, which may be unpacked; the other formats' is a constant
    const uint8_t *x;      // whole blocks of activations, row after row
    size_t row_bytes;
    int rows, slices;
    // While it computes, a tile asks for memory that will be needed later, as if it were reading a thinner strip there.
    struct cursor ahead;
};

// Each sums a row in the order of its inputs, whatever the number of rows: a result never depends on its neighbours.
typedef void (*tile_kernel)(const struct tile *tile, f32v (*sums)[TILE_VECTORS]);

// By the activations' rounding, and by the weights' format.
extern const tile_kernel tile_kernels[ROUNDINGS][FORMATS];
