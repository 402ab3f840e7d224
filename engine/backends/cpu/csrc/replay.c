// Runs a recorded forward pass, and holds its small operations.
#include "activations.h"
#include "ops.h"

struct call {
    int (*operation)(const struct step *step, const void *arguments);
    const void *arguments;
};

EXPORT int replay(const struct step *step, const struct call *calls, int count) {
    int status = OK;
    for (int i = 0; i < count && status == OK; i++) status = calls[i].operation(step, calls[i].arguments);
    return status;
}

struct job {
    const struct step *step;
    const void *op;
};

static void embed_row(const void *argument, int row, void *scratch) {
    const struct job *job = argument;
    const struct embed *op = job->op;
    const struct weight *table = &op->table;
    int token = job->step->tokens[row], panel = token / PANEL, lane = token % PANEL, width = block_count(table) * BLOCK;
    float *values = scratch, *out = matrix_at(job->step, op->out) + (size_t)row * table->inputs;
    if (is_quantized(table->format)) {
        unpack_panel(table, panel, values);
        for (int k = 0; k < width; k++) values[k] = values[k * PANEL + lane] * output_scales(table, panel)[lane];
        turn_row(values, values, width);
    } else if (table->format == CODED) {
        unpack_panel(table, panel, values);
        for (int k = 0; k < width; k++) values[k] = values[k * PANEL + lane];
    } else {
        struct cursor at = open_panel(table, panel);
        for (int first = 0; first < width; first += FLOAT_SLICE, next_slice(&at))
            for (int k = 0; k < FLOAT_SLICE; k++)
                values[first + k] = load_floats(table->format, at, k, lane / LANES)[lane % LANES];
    }
    for (int k = 0; k < table->inputs; k++) out[k] = values[k] * op->scale;
    memset(matrix_at(job->step, op->residual) + (size_t)row * table->inputs, 0, table->inputs * sizeof(float));
}

EXPORT int embed(const struct step *step, const struct embed *op) {
    if (!reserve_thread_scratch(step->pool, unpacked_bytes(&op->table))) return OUT_OF_MEMORY;
    parallel_for(step->pool, step->rows, embed_row, &(struct job){step, op});
    return OK;
}

static void sum_row(const void *argument, int row, void *scratch) {
    const struct job *job = argument;
    const struct add *op = job->op;
    size_t start = (size_t)row * op->width;
    float *out = matrix_at(job->step, op->out) + start;
    memcpy(out, matrix_at(job->step, op->x) + start, op->width * sizeof(float));
    add_row(out, matrix_at(job->step, op->other) + start, op->width);
}

EXPORT int add(const struct step *step, const struct add *op) {
    parallel_for(step->pool, step->rows, sum_row, &(struct job){step, op});
    return OK;
}

EXPORT int keep(const struct step *step, const struct keep *op) {
    memcpy(op->into, matrix_at(step, op->x), (size_t)step->rows * op->width * sizeof(float));
    return OK;
}

static void rmsnorm_row(const void *argument, int row, void *scratch) {
    const struct job *job = argument;
    const struct rmsnorm *op = job->op;
    size_t start = (size_t)row * op->width;
    float *out = matrix_at(job->step, op->out) + start;
    normalize_row(out, matrix_at(job->step, op->x) + start, op->norm.gain, op->width, op->norm.epsilon);
}

EXPORT int rmsnorm(const struct step *step, const struct rmsnorm *op) {
    parallel_for(step->pool, step->rows, rmsnorm_row, &(struct job){step, op});
    return OK;
}
