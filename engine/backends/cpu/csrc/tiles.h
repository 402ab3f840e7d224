// The inner loops: a few rows of activations times one panel.
#pragma once

#include "activations.h"

#define FLOAT_TILE_ROWS 6
#define INTEGER_TILE_ROWS 4
#define DEQUANTIZING_TILE_ROWS 4

struct tile {
    struct cursor panel;
    const void *x;  // whole blocks of floats or of int8, row after row
    int rows, blocks;
    // While it computes, a tile asks for memory that will be needed later, as if it were reading a thinner panel there.
    struct cursor ahead;
};

// Each sums a row in the order of its inputs, whatever the number of rows: a result never depends on its neighbours.
typedef void (*tile_kernel)(const struct tile *tile, f32x8 (*sums)[2]);

// By weight format.
extern const tile_kernel float_kernels[4], integer_kernels[4];
