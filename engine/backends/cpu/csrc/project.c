// A linear layer with what surrounds it: the residual and the norm before, the bias or the gate after.
#include "project.h"
#include "coded.h"
#include "tiles.h"

// Every panel passes over one band of rows before the next band starts, so that the band stays in the L2 cache.
// Processors with tiles of two panels compute twice as fast, and have twice the L2 cache.
#define BAND_BYTES (TILE_PANELS * 256 << 10)
#define LEAST_BAND_ROWS (TILE_PANELS * 72)  // enough arithmetic to hide streaming the weights once more
#define FEW_ROWS 4  // so few that a product only waits for memory
#define NEAR_BYTES (TILE_PANELS * 256)  // how far ahead of itself such a product prefetches
#define ROWS_PREPARED_AT_ONCE 4

void prepare_row(const struct product *job, int row, const float *x) {
    const struct weight *w = &job->op->weight;
    void *to = job->prepared + row * job->row_bytes;
    if (job->rounding == TO_INT8) quantize_row(to, x, w->inputs, offset_of(w->format));
    else if (job->rounding == TO_BF16) round_row(to, x, w->inputs);
    else if (is_quantized(w->format)) turn_row(to, x, w->inputs);
    else pad_row(to, x, w->inputs);
}

static void prepare_rows(const void *argument, int item, void *scratch) {
    const struct product *job = argument;
    const struct project *op = job->op;
    int width = op->weight.inputs, first = item * ROWS_PREPARED_AT_ONCE;
    for (int row = first; row < min(job->rows, first + ROWS_PREPARED_AT_ONCE); row++) {
        size_t start = (size_t)(op->wanted_only ? job->step->wanted[row] : row) * width;
        const float *x = matrix_at(job->step, op->x) + start;
        void *to = job->prepared + row * job->row_bytes;
        if (op->norm.gain) {
            float *residual = matrix_at(job->step, op->residual) + start, *normed = job->rounding ? scratch : to;
            add_row(residual, x, width);
            normalize_row(normed, residual, op->norm.gain, width, op->norm.epsilon);
            x = normed;
        }
        prepare_row(job, row, x);
    }
}

// GELU's tanh form is x * sigmoid(2 * sqrt(2 / pi) * (x + 0.044715 * x^3)).
INLINE f32v activate(int activation, f32v x) {
    f32v logit = x;
    if (activation == GELU) logit = 1.59576912f * (x + 0.044715f * x * x * x);
    return x / (1.0f + exponential(-logit));
}

// What turns a strip's sums into outputs.
struct finish {
    f32v scale[TILE_VECTORS], bias[TILE_VECTORS];
    float *out[TILE_PANELS];
    int count[TILE_PANELS];
};

INLINE void plan_finish(struct finish *finish, const struct product *job, int panel) {
    const struct weight *w = &job->op->weight;
    EACH_VECTOR finish->scale[v] = splat_v(1), finish->bias[v] = splat_v(0);
    EACH_PANEL {
        int first = min((panel + p) * panel_outputs(w), w->outputs);
        finish->out[p] = job->out + first;
        finish->count[p] = min(panel_outputs(w), w->outputs - first);
        if (is_quantized(w->format)) memcpy(finish->scale + p * PARTS, output_scales(w, panel + p), OUTPUT_SCALE_BYTES);
        if (job->op->bias) memcpy(finish->bias + p * PARTS, job->op->bias + first, finish->count[p] * sizeof(float));
    }
}

// Leaves 8 outputs for each panel at the start of `row`.
INLINE void apply_gates(int activation, f32v row[TILE_VECTORS]) {
#if LANES == PANEL
    f32v gates = SHUFFLE_TWO(i32v, row[0], row[1], 0, 1, 2, 3, 4, 5, 6, 7, 16, 17, 18, 19, 20, 21, 22, 23);
    f32v values = SHUFFLE_TWO(i32v, row[0], row[1], 8, 9, 10, 11, 12, 13, 14, 15, 24, 25, 26, 27, 28, 29, 30, 31);
    row[0] = activate(activation, gates) * values;
#else
    UNROLLED for (int v = 0; v < PARTS / 2; v++) row[v] = activate(activation, row[v]) * row[v + PARTS / 2];
#endif
}

INLINE void finish_rows(int gated, const struct product *job, const struct finish *finish, int first, int rows,
                        f32v (*sums)[TILE_VECTORS]) {
    int width = gated ? PANEL / 2 : PANEL;
    size_t outputs = job->op->weight.outputs;
    for (int r = 0; r < rows; r++) {
        size_t start = (job->out_rows ? job->out_rows[first + r] : first + r) * outputs;
        f32v row[TILE_VECTORS];
        EACH_VECTOR row[v] = multiply_add_v(sums[r][v], finish->scale[v], finish->bias[v]);
        if (gated) apply_gates(job->op->activation, row);
        EACH_PANEL {
            float *out = finish->out[p] + start;
            const float *results = (const float *)row + p * width;
            if (finish->count[p] < width) memcpy(out, results, finish->count[p] * sizeof(float));
            else if (width < LANES) store(out, load(results));
            else UNROLLED for (int at = 0; at < width; at += LANES) store_v(out + at, load_v(results + at));
        }
    }
}

// The tiles of a strip share out fetching the next one over their `slices` in all, so that memory streams evenly under
// the arithmetic. With few rows, the processor's own prefetchers do better if the tile doesn't run far ahead of them.
INLINE struct cursor plan_prefetch(const struct weight *w, int panel, int rows, int slices) {
    struct cursor ahead = open_panel(w, panel + TILE_PANELS);
    if (rows <= FEW_ROWS) ahead.run = open_panel(w, panel).run + NEAR_BYTES;
    else ahead.to_next_slice = ceil_div(ahead.to_next_slice * slice_count(w), slices);
    return ahead;
}

void multiply_strip(const void *argument, int item, void *scratch) {
    const struct product *job = argument;
    const struct weight *w = &job->op->weight;
    int row = item / job->strips * job->band_rows, rows = min(job->band_rows, job->rows - row);
    int tiles = job->rounding == TO_INT8 ? ceil_div(rows, INTEGER_TILE_ROWS) : ceil_div(rows, FLOAT_TILE_ROWS);
    int unpacks = !job->rounding && is_quantized(w->format) && rows > DEQUANTIZING_TILE_ROWS;
    if (w->format == CODED) unpacks = rows > 1 || !is_in_order(w);
    int format = unpacks ? FP32 : w->format;
    tile_kernel kernel = tile_kernels[job->rounding][format];
    struct tile tile = {.row_bytes = job->row_bytes, .slices = block_count(w) * slices_in_block(format)};
    // The last strip may lack a panel. Padding or the panel before it then stands in, and its sums are not stored.
    int panels[TILE_PANELS];
    EACH_PANEL panels[p] = min(item % job->strips * TILE_PANELS + p, panel_count(w) - 1);
    tile.strip = unpacks ? open_unpacked(scratch) : open_panel(w, panels[0]);
    tile.to_next_panel = unpacks ? unpacked_bytes(w) : run_bytes(FP32);
    if (unpacks) EACH_PANEL unpack_panel(w, panels[p], (float *)((uint8_t *)scratch + p * tile.to_next_panel));
    // The decoder prefetches for itself.
    if (w->format == CODED) tile.ahead = (struct cursor){scratch};
    else tile.ahead = plan_prefetch(w, panels[0], rows, tiles * tile.slices);
    if (is_quantized(w->format)) EACH_PANEL __builtin_prefetch(output_scales(w, panels[0] + TILE_PANELS + p));
    struct finish finish;
    plan_finish(&finish, job, panels[0]);
    // Tiles of nearly equal height: a last one of a single row would wait on its own sums.
    for (int t = 0, least = rows / tiles, taller = rows % tiles; t < tiles; t++, row += tile.rows) {
        f32v sums[MOST_TILE_ROWS][TILE_VECTORS] __attribute__((aligned(CACHE_LINE)));
        tile.rows = least + (t < taller);
        tile.x = job->prepared + row * job->row_bytes;
        if (kernel) kernel(&tile, sums);
        else EACH_PANEL multiply_coded(w, panels[p], (const float *)tile.x, sums[0] + p * PARTS);
        tile.ahead.run += tile.ahead.to_next_slice * tile.slices;
        if (w->gated) finish_rows(1, job, &finish, row, tile.rows, sums);
        else finish_rows(0, job, &finish, row, tile.rows, sums);
    }
}

struct product plan_product(const struct step *step, const struct project *op, int rows, float *out) {
    const struct weight *w = &op->weight;
    const size_t block_bytes[ROUNDINGS] = {BLOCK * sizeof(float), sizeof(struct block), BLOCK * sizeof(uint16_t)};
    struct product job = {
        .step = step,
        .op = op,
        .rows = rows,
        .strips = strip_count(w),
        .rounding = tile_kernels[op->rounding][w->format] ? op->rounding : UNROUNDED,
        .out = out,
    };
    // An odd number of lines, or the rows of a tile would compete for the same few sets of the cache.
    job.row_bytes = (size_t)(ceil_div(block_count(w) * block_bytes[job.rounding], CACHE_LINE) | 1) * CACHE_LINE;
    job.band_rows = ceil_div(rows, ceil_div(rows, max(LEAST_BAND_ROWS, BAND_BYTES / job.row_bytes)));
    return job;
}

EXPORT int project(const struct step *step, const struct project *op) {
    int rows = op->wanted_only ? step->wanted_count : step->rows;
    if (!rows) return OK;
    struct product job = plan_product(step, op, rows, op->is_head ? step->logits : matrix_at(step, op->out));
    if (op->wanted_only && !op->is_head) job.out_rows = step->wanted;
    job.prepared = shared_scratch(step->pool, job.rows * job.row_bytes);
    if (!job.prepared || !reserve_thread_scratch(step->pool, product_scratch_bytes(&op->weight))) return OUT_OF_MEMORY;
    parallel_for(step->pool, ceil_div(job.rows, ROWS_PREPARED_AT_ONCE), prepare_rows, &job);
    announce_reading(step->pool, op->next.data, op->next.format == CODED ? 0 : stripe_bytes(&op->next));
    parallel_for(step->pool, product_items(&job), multiply_strip, &job);
    return OK;
}
