#include "model/splines.h"

#include <ctype.h>

static const char NAME_CHARACTERS[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";
/* Limits the memory that a file can request: the covariance has the square of this many entries. */
enum { MAX_COEFFICIENTS = 2048 };

static eqf_status add_spline(const eqf_spline_function **out, eqf_model *model, const eqf_spline *spline)
{
    EQF_TRY(eqf_create_spline_function(out, spline, &model->arena));
    EQF_PUSH(model->splines.items, model->splines.count, &model->arena, *out);
    return EQF_OK;
}

static eqf_status read_numbers(double *out, size_t count, const json_t *list, const char *key)
{
    if (json_array_size(list) != count)
        return EQF_FAIL(EQF_BAD_INPUT, "'%s' has %zu entries; expected %zu", key, json_array_size(list), count);
    for (size_t i = 0; i < count; i++)
        if (!isfinite(out[i] = eqf_convert_to_number(json_array_get(list, i))))
            return EQF_FAIL(EQF_BAD_INPUT, "entry %zu of '%s' is not a finite number", i + 1, key);
    return EQF_OK;
}

static eqf_status read_axis(eqf_spline_axis *out, const json_t *entry, eqf_arena *arena)
{
    const char *name = "";
    double range[2];
    int span_count = 1;
    EQF_TRY(eqf_check_keys(entry, "name, range, spans"));
    EQF_TRY(eqf_get_string(&name, entry, "name", arena));
    if (strlen(name) != 1 || !strchr("txyz", *name))
        return EQF_FAIL(EQF_BAD_INPUT, "the axis name is '%.40s'; expected t, x, y or z", name);
    EQF_TRY(read_numbers(range, 2, json_object_get(entry, "range"), "range"));
    if (!isnormal(range[1] - range[0]) || range[1] < range[0])
        return EQF_FAIL(EQF_BAD_INPUT, "'range' is [%g, %g]; expected increasing values", range[0], range[1]);
    EQF_TRY(eqf_get_integer(&span_count, entry, "spans", 1, MAX_COEFFICIENTS));
    *out = (eqf_spline_axis){*name, range[0], range[1], (size_t)span_count};
    return EQF_OK;
}

static eqf_status read_spline(eqf_model *model, const char *name, const json_t *entry)
{
    eqf_arena *arena = &model->arena;
    const json_t *axes = json_object_get(entry, "axes"), *covariance = json_object_get(entry, "covariance");
    EQF_TRY(eqf_check_keys(entry, "axes, coefficients, covariance"));
    if (eqf_find_function(name) || !isalpha((unsigned char)*name) || name[strspn(name, NAME_CHARACTERS)])
        return EQF_FAIL(EQF_BAD_INPUT,
                        "the name must be a letter followed by letters and digits, and no built-in function");
    EQF_NEW(eqf_spline, spline, 1, arena);
    *spline = (eqf_spline){eqf_format(arena, "%s", name), .axis_count = json_array_size(axes)};
    if (!spline->axis_count || spline->axis_count > EQF_MAX_SPLINE_AXES)
        return EQF_FAIL(EQF_BAD_INPUT, "'axes' has %zu entries; expected 1 or 2", spline->axis_count);
    size_t count = 1;
    for (size_t a = 0; a < spline->axis_count; a++) {
        EQF_TRY(read_axis(&spline->axes[a], json_array_get(axes, a), arena));
        count *= spline->axes[a].span_count + EQF_COEFFICIENT_DEGREE;
    }
    if (spline->axes[0].name == spline->axes[1].name)
        return EQF_FAIL(EQF_BAD_INPUT, "'axes' lists %c twice", spline->axes[0].name);
    if (count > MAX_COEFFICIENTS)
        return EQF_FAIL(EQF_BAD_INPUT, "its spans require %zu coefficients; the limit is %d", count, MAX_COEFFICIENTS);
    EQF_TRY(eqf_initialize_spline(spline, arena));
    EQF_TRY(read_numbers(spline->coefficients, count, json_object_get(entry, "coefficients"), "coefficients"));
    if (covariance)
        EQF_TRY(eqf_create_matrix(&spline->covariance, count, count, arena));
    for (size_t i = 0; covariance && i < count; i++) {
        EQF_TRY_AT(read_numbers(eqf_get_row(spline->covariance, i), i + 1, json_array_get(covariance, i), "covariance"),
                   "row %zu", i + 1);
        for (size_t j = 0; j < i; j++)
            EQF_AT(spline->covariance, j, i) = EQF_AT(spline->covariance, i, j);
    }
    return add_spline(&(const eqf_spline_function *){NULL}, model, spline);
}

eqf_status eqf_read_splines(eqf_model *model, json_t *splines)
{
    if (splines && !json_is_object(splines))
        return EQF_FAIL(EQF_BAD_INPUT, "'splines' must map names to their axes and coefficients");
    const char *name;
    json_t *entry;
    json_object_foreach(splines, name, entry)
    {
        EQF_TRY_AT(read_spline(model, name, entry), "spline %.40s", name);
    }
    return EQF_OK;
}

static json_t *serialize_spline(const eqf_spline *spline)
{
    json_t *axes = json_array(), *covariance = spline->covariance.data ? json_array() : NULL;
    for (const eqf_spline_axis *axis = spline->axes; axis < spline->axes + spline->axis_count; axis++)
        json_array_append_new(axes, json_pack("{ss# s[ff] sI}", "name", &axis->name, 1, "range", axis->low, axis->high,
                                              "spans", (json_int_t)axis->span_count));
    for (size_t i = 0; covariance && i < spline->coefficient_count; i++)
        json_array_append_new(covariance, eqf_create_json_array(eqf_get_row(spline->covariance, i), i + 1));
    return json_pack("{so so so*}", "axes", axes, "coefficients",
                     eqf_create_json_array(spline->coefficients, spline->coefficient_count), "covariance", covariance);
}

json_t *eqf_serialize_splines(const eqf_model *model)
{
    json_t *splines = model->splines.count ? json_object() : NULL;
    for (size_t i = 0; i < model->splines.count; i++)
        json_object_set_new(splines, model->splines.items[i]->spline->name,
                            serialize_spline(model->splines.items[i]->spline));
    return splines;
}

static eqf_status copy_spline(const eqf_spline_function **out, eqf_model *model, const eqf_spline *source)
{
    eqf_arena *arena = &model->arena;
    eqf_spline *spline;
    size_t count = source->coefficient_count;
    EQF_CLONE(spline, source, 1, arena);
    spline->name = eqf_format(arena, "%s", source->name);
    EQF_TRY(eqf_initialize_spline(spline, arena));
    memcpy(spline->coefficients, source->coefficients, count * sizeof(double));
    if (source->covariance.data) {
        EQF_TRY(eqf_create_matrix(&spline->covariance, count, count, arena));
        eqf_copy_matrix(spline->covariance, source->covariance);
    }
    return add_spline(out, model, spline);
}

/* Points each call in `*e` to the model's spline of that name, which is copied if the model has none. */
static eqf_status rebind_calls(const eqf_expr **e, void *context, eqf_arena *arena)
{
    eqf_model *model = context;
    const eqf_spline_function *source = eqf_get_spline_function(*e), *owned = NULL;
    const eqf_expr **args;
    bool is_changed = false;
    EQF_CLONE(args, (*e)->args, (*e)->count, arena);
    for (size_t i = 0; i < (*e)->count; i++) {
        EQF_TRY(rebind_calls(&args[i], model, arena));
        is_changed |= args[i] != (*e)->args[i];
    }
    for (size_t i = 0; source && i < model->splines.count; i++)
        if (!strcmp(model->splines.items[i]->spline->name, source->spline->name))
            owned = model->splines.items[i];
    if (source && !owned)
        EQF_TRY(copy_spline(&owned, model, source->spline));
    *e = source       ? eqf_call(eqf_get_spline_derivative(owned, source->orders), args, arena)
         : is_changed ? eqf_rebuild_expr(*e, args, arena)
                      : *e;
    return EQF_CHECK_ARENA(arena);
}

static eqf_status transform_equations(eqf_model *model, eqf_status (*transform)(const eqf_expr **, void *, eqf_arena *),
                                      eqf_arena *arena)
{
    for (eqf_equation *equation = model->equations; equation < model->equations + model->equation_count; equation++) {
        EQF_TRY(transform(&equation->rhs, model, arena));
        if (equation->diffusion)
            EQF_TRY(transform(&equation->diffusion, model, arena));
        for (size_t i = 0; i < equation->term_count; i++)
            EQF_TRY(transform(&equation->terms[i].term, model, arena));
    }
    return EQF_OK;
}

/* A rival may call another spline of the same name, so rivals with a spline are dropped. */
eqf_status eqf_adopt_splines(eqf_model *model)
{
    for (eqf_equation *equation = model->equations; equation < model->equations + model->equation_count; equation++) {
        size_t count = 0;
        for (size_t i = 0; i < equation->alternative_count; i++)
            if (!eqf_find_spline_call(equation->alternatives[i].rhs))
                equation->alternatives[count++] = equation->alternatives[i];
        equation->alternative_count = count;
    }
    return transform_equations(model, rebind_calls, &model->arena);
}

static eqf_status expand_calls(const eqf_expr **e, void *context, eqf_arena *arena)
{
    (void)context;
    return eqf_expand_splines(e, *e, arena);
}

eqf_status eqf_expand_model_splines(eqf_model *out, const eqf_model *model, eqf_arena *arena)
{
    *out = *model;
    EQF_CLONE(out->equations, model->equations, model->equation_count, arena);
    for (eqf_equation *equation = out->equations; equation < out->equations + out->equation_count; equation++)
        EQF_CLONE(equation->terms, equation->terms, equation->term_count, arena);
    return transform_equations(out, expand_calls, arena);
}
