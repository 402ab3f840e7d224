// The inner loops: a few rows of activations times one panel.
#pragma once

#include "activations.h"

#define FLOAT_TILE_ROWS 6
#define INTEGER_TILE_ROWS 4
#define DEQUANTIZING_TILE_ROWS 4

struct tile {
    const uint8_t *panel;
    const void *x;  // floats or blocks, row after row
    int rows, inputs;
    // While it computes, a tile asks for memory that will be needed later: from `ahead` on, `pace` bytes for every 64
    // of its own panel (of an fp32 or bf16 panel: for every input).
    const uint8_t *ahead;
    int pace;
};

// Each sums a row in the order of its inputs, whatever the number of rows: a result never depends on its neighbours.
typedef void (*tile_kernel)(const struct tile *tile, f32x8 (*sums)[2]);

// By weight format.
extern const tile_kernel float_kernels[4], integer_kernels[4];
