// A linear layer with what surrounds it: the residual and the norm before, the bias or the gate after.
#include "project.h"
#include "tiles.h"

// Every panel passes over one band of rows before the next band starts, so that the band stays in the L2 cache.
#define BAND_BYTES (256 << 10)
#define LEAST_BAND_ROWS 72  // enough arithmetic to hide streaming the weights once more
#define NEAR_BYTES 256  // how far ahead of itself a single tile prefetches
#define ROWS_PREPARED_AT_ONCE 4

void prepare_row(const struct product *job, int row, const float *x) {
    const struct weight *w = &job->op->weight;
    void *to = job->prepared + row * job->row_bytes;
    if (job->integers) quantize_row(to, x, w->inputs, offset_of(w->format));
    else if (is_quantized(w->format)) turn_row(to, x, w->inputs);
    else pad_row(to, x, w->inputs);
}

static void prepare_rows(const void *argument, int item, void *scratch) {
    const struct product *job = argument;
    const struct project *op = job->op;
    int width = op->weight.inputs, first = item * ROWS_PREPARED_AT_ONCE;
    for (int row = first; row < min(job->rows, first + ROWS_PREPARED_AT_ONCE); row++) {
        size_t start = (size_t)(op->is_head ? job->step->wanted[row] : row) * width;
        const float *x = matrix_at(job->step, op->x) + start;
        void *to = job->prepared + row * job->row_bytes;
        if (op->norm.gain) {
            float *residual = matrix_at(job->step, op->residual) + start, *normed = job->integers ? scratch : to;
            add_row(residual, x, width);
            normalize_row(normed, residual, op->norm.gain, width, op->norm.epsilon);
            x = normed;
        }
        prepare_row(job, row, x);
    }
}

// GELU's tanh form is x * sigmoid(2 * sqrt(2 / pi) * (x + 0.044715 * x^3)).
INLINE f32x8 activate(int activation, f32x8 x) {
    f32x8 logit = x;
    if (activation == GELU) logit = 1.59576912f * (x + 0.044715f * x * x * x);
    return x / (1.0f + exponential(-logit));
}

// What turns a panel's sums into outputs.
struct finish {
    f32x8 scale[2], bias[2];
    float *out;
    int count;
};

INLINE struct finish plan_finish(const struct product *job, int index) {
    const struct weight *w = &job->op->weight;
    int first = index * panel_outputs(w);
    struct finish finish = {.out = job->out + first, .count = min(panel_outputs(w), w->outputs - first)};
    finish.scale[0] = finish.scale[1] = splat(1);
    if (is_quantized(w->format)) memcpy(finish.scale, output_scales(w, index), OUTPUT_SCALE_BYTES);
    if (job->op->bias) memcpy(finish.bias, job->op->bias + first, finish.count * sizeof(float));
    return finish;
}

INLINE void finish_row(const struct project *op, const struct finish *finish, int row, f32x8 sums[2]) {
    float *out = finish->out + (size_t)row * op->weight.outputs;
    f32x8 low = multiply_add(sums[0], finish->scale[0], finish->bias[0]);
    f32x8 high = multiply_add(sums[1], finish->scale[1], finish->bias[1]);
    if (op->weight.gated) low = activate(op->activation, low) * high;
    if (finish->count % 8) memcpy(out, (f32x8[]){low, high}, finish->count * sizeof(float));
    else store(out, low);
    if (finish->count == PANEL) store(out + 8, high);
}

// The tiles of a panel share out fetching the next one, so that memory streams evenly under all of the arithmetic.
// A single tile only waits for memory, and the processor's own prefetchers do better if it doesn't run ahead of them.
INLINE struct cursor plan_prefetch(const struct weight *w, int panel, int tiles) {
    struct cursor ahead = open_panel(w, panel + 1);
    if (tiles == 1) ahead.run = open_panel(w, panel).run + NEAR_BYTES;
    else ahead.to_next_block = ceil_div(ahead.to_next_block, tiles);
    return ahead;
}

void multiply_panel(const void *argument, int item, void *scratch) {
    const struct product *job = argument;
    const struct weight *w = &job->op->weight;
    int band = item / job->panels, panel = item % job->panels;
    int row = band * job->band_rows, rows = min(job->band_rows, job->rows - row);
    int tiles = job->integers ? ceil_div(rows, INTEGER_TILE_ROWS) : ceil_div(rows, FLOAT_TILE_ROWS);
    struct tile tile = {open_panel(w, panel), .blocks = block_count(w), .ahead = plan_prefetch(w, panel, tiles)};
    tile_kernel kernel = (job->integers ? integer_kernels : float_kernels)[w->format];
    if (!job->integers && is_quantized(w->format) && rows > DEQUANTIZING_TILE_ROWS) {
        unpack_panel(w, panel, scratch);
        tile.panel = open_unpacked(scratch);
        kernel = float_kernels[FP32];
    }
    struct finish finish = plan_finish(job, panel);
    // Tiles of nearly equal height: a last one of a single row would wait on its own sums.
    for (int t = 0, least = rows / tiles, taller = rows % tiles; t < tiles; t++, row += tile.rows) {
        f32x8 sums[FLOAT_TILE_ROWS][2] __attribute__((aligned(CACHE_LINE)));
        tile.rows = least + (t < taller);
        tile.x = job->prepared + row * job->row_bytes;
        kernel(&tile, sums);
        tile.ahead.run += tile.ahead.to_next_block * tile.blocks;
        for (int r = 0; r < tile.rows; r++) finish_row(job->op, &finish, row + r, sums[r]);
    }
}

struct product plan_product(const struct step *step, const struct project *op, int rows, float *out) {
    const struct weight *w = &op->weight;
    struct product job = {
        .step = step,
        .op = op,
        .rows = rows,
        .panels = panel_count(w),
        .integers = is_quantized(w->format) && op->int8_activations,
        .out = out,
    };
    job.row_bytes = block_count(w) * (job.integers ? sizeof(struct block) : BLOCK * sizeof(float));
    job.band_rows = ceil_div(rows, ceil_div(rows, max(LEAST_BAND_ROWS, BAND_BYTES / job.row_bytes)));
    return job;
}

EXPORT int project(const struct step *step, const struct project *op) {
    const struct weight *w = &op->weight;
    int rows = op->is_head ? step->wanted_count : step->rows;
    if (!rows) return OK;
    struct product job = plan_product(step, op, rows, op->is_head ? step->logits : matrix_at(step, op->out));
    if (!reserve_thread_scratch(step->pool, unpacked_bytes(w))) return OUT_OF_MEMORY;
    if (op->norm.gain || is_quantized(w->format) || w->inputs % BLOCK) {
        if (!(job.prepared = shared_scratch(step->pool, job.rows * job.row_bytes))) return OUT_OF_MEMORY;
        parallel_for(step->pool, ceil_div(job.rows, ROWS_PREPARED_AT_ONCE), prepare_rows, &job);
    } else job.prepared = (uint8_t *)matrix_at(step, op->x);
    parallel_for(step->pool, product_items(&job), multiply_panel, &job);
    return OK;
}
