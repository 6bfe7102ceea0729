#include "autodiff/layers.h"

#include <gsl/gsl_randist.h>

/* Hidden units start with different zero crossings, since tanh units without biases span only odd functions. */
static const double HIDDEN_BIAS_STDDEV = 0.5;

size_t eqf_add_parameters(eqf_parameter_layout *layout, eqf_parameter_block block)
{
    eqf_parameter_block *blocks = eqf_grow_array(layout->arena, layout->blocks, layout->block_count, sizeof block);
    if (blocks)
        (layout->blocks = blocks)[layout->block_count++] = block;
    layout->parameter_count += block.count;
    return layout->parameter_count - block.count;
}

eqf_status eqf_initialize_parameters(double **out, const eqf_parameter_layout *layout, unsigned long seed,
                                     eqf_arena *arena)
{
    EQF_TRY(EQF_CHECK_ARENA(layout->arena));
    EQF_ALLOC(*out, layout->parameter_count, arena);
    gsl_rng *generator = gsl_rng_alloc(gsl_rng_mt19937);
    if (!generator)
        return EQF_FAIL(EQF_NO_MEMORY, "out of memory");
    gsl_rng_set(generator, seed + 1);
    for (size_t b = 0, j = 0; b < layout->block_count; b++)
        for (size_t i = 0; i < layout->blocks[b].count; i++)
            (*out)[j++] = layout->blocks[b].mean + gsl_ran_gaussian_ziggurat(generator, layout->blocks[b].stddev);
    gsl_rng_free(generator);
    return EQF_OK;
}

eqf_status eqf_list_decay_scales(double **out, const eqf_parameter_layout *layout, eqf_arena *arena)
{
    EQF_ALLOC(*out, layout->parameter_count, arena);
    for (size_t b = 0, j = 0; b < layout->block_count; b++)
        for (size_t i = 0; i < layout->blocks[b].count; i++)
            (*out)[j++] = layout->blocks[b].decay_scale;
    return EQF_OK;
}

static size_t add_affine_parameters(eqf_parameter_layout *layout, size_t input_count, size_t output_count, double gain,
                                    double bias_stddev)
{
    double stddev = gain / sqrt(fmax(1, (double)input_count));
    size_t offset = eqf_add_parameters(layout, (eqf_parameter_block){input_count * output_count, 0, stddev, 1});
    eqf_add_parameters(layout, (eqf_parameter_block){output_count, 0, bias_stddev, 1});
    return offset;
}

eqf_dense_layer eqf_add_dense_layer(eqf_parameter_layout *layout, size_t input_count, size_t output_count, double gain)
{
    return (eqf_dense_layer){input_count, output_count,
                             add_affine_parameters(layout, input_count, output_count, gain, 0)};
}

eqf_tensor *eqf_apply_dense_layer(eqf_dense_layer layer, eqf_tensor *x)
{
    if (x->row_count != layer.input_count)
        return eqf_reject_shapes(__func__, x,
                                 &(eqf_tensor){.row_count = layer.input_count, .column_count = layer.output_count});
    return eqf_apply_affine(x, layer.offset, layer.output_count);
}

eqf_mlp eqf_add_mlp(eqf_parameter_layout *layout, eqf_mlp mlp)
{
    mlp.offset = layout->parameter_count;
    for (size_t l = 0; l < mlp.depth; l++)
        add_affine_parameters(layout, l ? mlp.width : mlp.input_count, mlp.width, 1, HIDDEN_BIAS_STDDEV);
    eqf_add_dense_layer(layout, mlp.depth ? mlp.width : mlp.input_count, mlp.output_count, mlp.output_gain);
    return mlp;
}

eqf_tensor *eqf_apply_mlp(const eqf_mlp *mlp, eqf_tensor *x)
{
    eqf_dense_layer layer = {mlp->input_count, mlp->width, mlp->offset};
    for (size_t l = 0; l < mlp->depth; l++) {
        x = (mlp->activation ? mlp->activation : eqf_apply_tanh)(eqf_apply_dense_layer(layer, x));
        layer.offset += (layer.input_count + 1) * mlp->width;
        layer.input_count = mlp->width;
    }
    layer.output_count = mlp->output_count;
    return eqf_apply_dense_layer(layer, x);
}

size_t eqf_count_mlp_parameters(const eqf_mlp *mlp)
{
    return (mlp->input_count + 1) * mlp->width + (mlp->width + 1) * ((mlp->depth - 1) * mlp->width + mlp->output_count);
}

/* Sets the first `count` units of a layer to linear functions of the network's inputs. `functions` has a row for each
 * input and one for the bias. Unless `pair_gain` is 0, input i is that times the difference of units 2 i and 2 i + 1 of
 * the previous layer. */
static void set_leading_units(eqf_matrix layer, eqf_matrix functions, double pair_gain)
{
    size_t input_count = functions.row_count - 1;
    for (size_t j = 0; j < functions.column_count; j++) {
        for (size_t i = 0; i + 1 < layer.row_count; i++)
            EQF_AT(layer, i, j) = pair_gain == 0        ? EQF_AT(functions, i, j)
                                  : i < 2 * input_count ? (i % 2 ? -pair_gain : pair_gain) * EQF_AT(functions, i / 2, j)
                                                        : 0;
        EQF_AT(layer, layer.row_count - 1, j) = EQF_AT(functions, input_count, j);
    }
}

/* The last hidden layer holds the units of `source`. The earlier ones pass each input x on as a(s x) - a(-s x), which
 * is s x for SiLU, and nearly 2 s x for tanh at a small s. */
bool eqf_embed_mlp(double *parameters, const eqf_mlp *mlp, const double *source_parameters, const eqf_mlp *source)
{
    EQF_SCRATCH(scratch);
    size_t input_count = mlp->input_count;
    double scale = mlp->activation == eqf_apply_silu ? 1 : 0.02, gain = scale == 1 ? 1 : 0.5 / scale;
    eqf_matrix pairs, layer = eqf_view_matrix(parameters + mlp->offset, input_count + 1, mlp->width),
                      hidden = eqf_view_matrix(source_parameters + source->offset, input_count + 1, source->width);
    if (mlp->width < EQF_MAX(source->width, mlp->depth > 1 ? 2 * input_count : 0) ||
        eqf_create_matrix(&pairs, input_count + 1, 2 * input_count, scratch) != EQF_OK)
        return false;
    for (size_t j = 0; j < pairs.column_count; j++)
        EQF_AT(pairs, j / 2, j) = j % 2 ? -scale : scale;
    for (size_t k = 0; k < mlp->depth; k++) {
        set_leading_units(layer, k + 1 < mlp->depth ? pairs : hidden, k ? gain : 0);
        layer = eqf_view_matrix(eqf_get_row(layer, layer.row_count), mlp->width + 1,
                                k + 1 < mlp->depth ? mlp->width : mlp->output_count);
    }
    eqf_matrix output = eqf_view_matrix(eqf_get_row(hidden, hidden.row_count), source->width + 1, mlp->output_count);
    for (size_t i = 0; i <= mlp->width; i++)
        for (size_t j = 0; j < mlp->output_count; j++)
            EQF_AT(layer, i, j) = i == mlp->width     ? EQF_AT(output, source->width, j)
                                  : i < source->width ? EQF_AT(output, i, j)
                                                      : 0;
    return true;
}

eqf_gru_cell eqf_add_gru_cell(eqf_parameter_layout *layout, size_t input_count, size_t state_count)
{
    eqf_dense_layer input = eqf_add_dense_layer(layout, input_count, 3 * state_count, 1);
    return (eqf_gru_cell){input, eqf_add_dense_layer(layout, state_count, 3 * state_count, 1)};
}

eqf_tensor *eqf_apply_gru_cell(const eqf_gru_cell *cell, eqf_tensor *state, eqf_tensor *x)
{
    size_t n = cell->recurrent.input_count;
    eqf_tensor *input = eqf_apply_dense_layer(cell->input, x);
    eqf_tensor *recurrent = eqf_apply_dense_layer(cell->recurrent, state);
    eqf_tensor *gates = eqf_apply_sigmoid(eqf_slice_tensor(eqf_add_tensors(input, recurrent), EQF_ROWS, 0, 2 * n));
    eqf_tensor *reset = eqf_slice_tensor(gates, EQF_ROWS, 0, n), *update = eqf_slice_tensor(gates, EQF_ROWS, n, n);
    eqf_tensor *memory = eqf_multiply_tensors(reset, eqf_slice_tensor(recurrent, EQF_ROWS, 2 * n, n));
    eqf_tensor *candidate = eqf_apply_tanh(eqf_add_tensors(eqf_slice_tensor(input, EQF_ROWS, 2 * n, n), memory));
    return eqf_add_tensors(state, eqf_multiply_tensors(update, eqf_subtract_tensors(candidate, state)));
}
