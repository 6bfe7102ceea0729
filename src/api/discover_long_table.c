#include "api/discover_long_table.h"
#include "selection/verdict.h"

#include <eqfind/fit.h>

enum {
    MIN_LONG_SAMPLE_COUNT = 1 << 19,
    BLOCK_SAMPLE_COUNT = 1 << 17,
    PIECE_SAMPLE_COUNT = 1 << 14,
    MAX_CONCURRENT_BLOCKS = 4,
};
/* A block takes every n-th sample of an oversampled run, as long as its bandwidth stays below this. */
static const double MAX_BLOCK_BANDWIDTH = 0.05;

typedef struct {
    const eqf_dataset *data;
    size_t stride, block_count, first_block;
    eqf_model *form;
    eqf_model *fits[MAX_CONCURRENT_BLOCKS]; /* NULL where the fit failed */
} block_partition;

bool eqf_is_long_table(const eqf_dataset *data)
{
    return data->axis_count == 1 && !data->graph && !data->is_node_view &&
           eqf_count_samples(data) > MIN_LONG_SAMPLE_COUNT;
}

static eqf_status copy_piece(eqf_run *out, const block_partition *p, const eqf_run *run, size_t first, size_t end,
                             eqf_arena *arena)
{
    size_t count = (end - first - 1) / p->stride + 1;
    EQF_NEW(double, times, count, arena);
    *out = (eqf_run){run->label, {{times, count}}, .size = count};
    EQF_ALLOC(out->values, p->data->field_count, arena);
    EQF_ALLOC(out->weights, p->data->field_count, arena);
    for (size_t i = 0; i < count; i++)
        times[i] = run->axes[0].coords[first + i * p->stride];
    for (size_t f = 0; f < p->data->field_count; f++) {
        EQF_ALLOC(out->values[f], count, arena);
        if (run->weights[f])
            EQF_ALLOC(out->weights[f], count, arena);
        for (size_t i = 0; i < count; i++) {
            out->values[f][i] = run->values[f][first + i * p->stride];
            if (run->weights[f])
                out->weights[f][i] = run->weights[f][first + i * p->stride];
        }
    }
    return EQF_OK;
}

/* The runs are cut into pieces, one for each offset within the stride, which are dealt to the blocks in turn. */
static eqf_status create_block(eqf_dataset **out, const block_partition *p, size_t block, eqf_arena *arena)
{
    EQF_TRY(eqf_create_dataset_view(out, p->data, arena));
    (*out)->runs = NULL, (*out)->run_count = 0, (*out)->bandwidth[0] *= (double)p->stride;
    size_t piece = 0;
    for (const eqf_run *run = p->data->runs; run < p->data->runs + p->data->run_count; run++) {
        size_t span_count = (run->size - 1) / (PIECE_SAMPLE_COUNT * p->stride) + 1;
        for (size_t k = 0; k < span_count * p->stride; k++) {
            size_t span = k / p->stride;
            eqf_run copy;
            if (piece++ % p->block_count != block)
                continue;
            EQF_TRY(copy_piece(&copy, p, run, span * run->size / span_count + k % p->stride,
                               (span + 1) * run->size / span_count, arena));
            EQF_PUSH((*out)->runs, (*out)->run_count, arena, copy);
        }
    }
    return EQF_OK;
}

/* Interleaved blocks are independent only if the noise is white. */
static void choose_partition(block_partition *p)
{
    const eqf_dataset *data = p->data;
    p->block_count = (eqf_count_samples(data) - 1) / BLOCK_SAMPLE_COUNT + 1;
    p->stride = (size_t)fmin(MAX_BLOCK_BANDWIDTH / data->bandwidth[0], (double)p->block_count);
    for (size_t r = 0; r < data->run_count; r++)
        p->stride = EQF_MIN(p->stride, data->runs[r].size / PIECE_SAMPLE_COUNT);
    for (size_t f = 0; f < data->field_count; f++)
        p->stride = data->fields[f].noise.correlation != 0 || data->fields[f].is_input ? 1 : EQF_MAX(p->stride, 1);
}

static bool has_fitted_number(const eqf_expr *e)
{
    bool has_number = e->value != round(2 * e->value) / 2;
    for (size_t i = 0; i < e->count; i++)
        has_number |= has_fitted_number(e->args[i]);
    return has_number;
}

/* Whether the coefficients are all of the model's free values, and are those of an ODE of the measured fields. */
static bool can_pool(const eqf_model *model)
{
    bool is_linear = model->verdict >= EQF_AMBIGUOUS && !model->parameter_count && !model->hidden.count &&
                     !json_array_size(json_object_get(model->details, "change_points"));
    for (const eqf_equation *e = model->equations; e < model->equations + model->equation_count; e++) {
        is_linear &= !e->diffusion && !e->is_discrete;
        for (size_t i = 0; i < e->term_count; i++)
            is_linear &= !has_fitted_number(e->terms[i].term);
    }
    return is_linear;
}

/* The differential equations, with a named constant for each coefficient. */
static eqf_status create_form(eqf_model *form, const eqf_model *model)
{
    eqf_arena *arena = &form->arena;
    for (const eqf_equation *e = model->equations; e < model->equations + model->equation_count; e++) {
        eqf_equation equation = {e->field, e->order, .rhs = eqf_number(0, arena)};
        for (size_t i = 0; e->field && i < e->term_count; i++) {
            const char *name = eqf_format(arena, "coefficient %zu", form->parameter_count);
            EQF_PUSH(form->parameters, form->parameter_count, arena,
                     (eqf_model_parameter){name, e->terms[i].coefficient, NAN, -INFINITY, .upper_bound = INFINITY});
            equation.rhs = eqf_add(equation.rhs, eqf_mul(eqf_symbol(name, arena), e->terms[i].term, arena), arena);
        }
        if (e->field)
            EQF_PUSH(form->equations, form->equation_count, arena, equation);
    }
    return EQF_CHECK_ARENA(arena);
}

static eqf_status fit_block(void *context, size_t index)
{
    EQF_SCRATCH(scratch);
    block_partition *p = context;
    eqf_dataset *block;
    EQF_TRY(create_block(&block, p, p->first_block + index, scratch));
    eqf_status status = block->run_count ? eqf_model_fit(&p->fits[index], p->form, block, NULL) : EQF_OK;
    return status == EQF_NO_MEMORY ? status : EQF_OK;
}

/* The blocks sample the same states, so their covariances are proportional, and each coefficient pools on its own. */
static void pool_coefficients(eqf_model *model, const eqf_model *form, const eqf_model *fit)
{
    const eqf_model_parameter *constant = form->parameters;
    for (eqf_equation *e = model->equations; e < model->equations + model->equation_count; e++)
        for (eqf_model_term *term = e->terms; e->field && term < e->terms + e->term_count; term++) {
            size_t index = eqf_find_parameter(fit->parameters, fit->parameter_count, constant++->name);
            double error = index < fit->parameter_count ? fit->parameters[index].standard_error : NAN,
                   weight = pow(term->standard_error / hypot(term->standard_error, error), 2);
            if (!isfinite(weight))
                continue;
            term->coefficient += weight * (fit->parameters[index].value - term->coefficient);
            term->standard_error = error * sqrt(weight);
        }
}

/* Fits the blocks from p->first_block on, until a stop is requested. */
static eqf_status pool_blocks(eqf_model *model, block_partition *p, const eqf_progress *progress, eqf_arena *arena)
{
    EQF_TRY(eqf_create_model(&p->form));
    EQF_TRY(eqf_register_cleanup(arena, p->form, eqf_release_model));
    EQF_TRY(create_form(p->form, model));
    while (p->first_block < p->block_count && !eqf_is_stop_requested()) {
        size_t count = EQF_MIN(MAX_CONCURRENT_BLOCKS, p->block_count - p->first_block);
        count -= count > 1 && count % 2; /* a single block runs its own loops in parallel */
        eqf_report_progress(progress, "fitting", (double)p->first_block / (double)p->block_count);
        eqf_status status = eqf_run_parallel(count, fit_block, p);
        for (size_t k = 0; k < count; k++, p->first_block++) {
            if (p->fits[k] && p->fits[k]->verdict >= EQF_AMBIGUOUS)
                pool_coefficients(model, p->form, p->fits[k]);
            else if (!eqf_is_stop_requested())
                eqf_record_failed_conditions(model, EQF_RESIDUAL_ABOVE_NOISE,
                                             "it leaves more than noise in a part of the table that was not searched.");
            eqf_model_free(p->fits[k]);
            p->fits[k] = NULL;
        }
        EQF_TRY(status);
    }
    for (eqf_equation *e = model->equations; e < model->equations + model->equation_count; e++)
        for (size_t i = 0; e->field && i < e->term_count; i++)
            e->rhs = eqf_add(i ? e->rhs : eqf_number(0, &model->arena),
                             eqf_scale(e->terms[i].coefficient, e->terms[i].term, &model->arena), &model->arena);
    return EQF_CHECK_ARENA(&model->arena);
}

eqf_status eqf_discover_long_table(eqf_model *model, const eqf_dataset *data, const eqf_discover_options *options)
{
    EQF_BEGIN_CALL(&options->progress, options->time_limit);
    EQF_SCRATCH(scratch);
    block_partition p = {data, .first_block = 1};
    eqf_dataset *block;
    eqf_model *answer;
    choose_partition(&p);
    EQF_TRY(create_block(&block, &p, 0, scratch));
    EQF_TRY(eqf_discover(&answer, block, options));
    eqf_swap_models(model, answer);
    eqf_model_free(answer);
    if (can_pool(model))
        EQF_TRY(pool_blocks(model, &p, &options->progress, scratch));
    const char *note = eqf_format(
        scratch, "The form was searched on one of %zu blocks of the samples, and its constants were fitted to %zu.",
        p.block_count, p.first_block);
    return eqf_add_model_notes(model, (eqf_strings){&note, 1});
}
