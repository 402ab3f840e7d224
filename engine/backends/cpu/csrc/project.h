// The parts of a linear layer that a mixture of experts runs too.
#pragma once

#include "ops.h"

// Some rows times one matrix.
struct product {
    const struct step *step;
    const struct project *op;
    int rows, band_rows;
    int strips, rounding;
    uint8_t *prepared;  // the rows, as `prepare_row` leaves them
    size_t row_bytes;
    float *out;
    const int32_t *out_rows;  // where each row goes, or null if to its own place
};

// For at least one row. The caller sets `prepared`.
struct product plan_product(const struct step *step, const struct project *op, int rows, float *out);

// Puts `x` into the form that the matrix multiplies, as this row of `prepared`.
void prepare_row(const struct product *job, int row, const float *x);

INLINE int product_items(const struct product *job) { return ceil_div(job->rows, job->band_rows) * job->strips; }

INLINE size_t product_scratch_bytes(const struct weight *w) { return TILE_PANELS * unpacked_bytes(w); }

// A task over `product_items`. It needs `product_scratch_bytes` of scratch.
void multiply_strip(const void *product, int item, void *scratch);
