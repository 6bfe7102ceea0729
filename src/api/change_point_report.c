#include "api/change_point_report.h"
#include "table/table.h"

enum { MAX_LISTED_TIMES = 6, MAX_STORED_POINTS = 1000 };

static bool is_same_group(const eqf_change_point *a, const eqf_change_point *b)
{
    return a->kind == EQF_IMPACT ? eqf_is_same_wall(a, b) : a->kind == b->kind && a->field == b->field;
}

/* Each time has the decimals that resolve the sample interval. */
static const char *format_times(eqf_change_points group, const eqf_dataset *data, eqf_arena *arena)
{
    const char *text = "t =";
    for (size_t k = 0; k < EQF_MIN(group.count, MAX_LISTED_TIMES); k++) {
        const eqf_change_point *point = &group.items[k];
        const eqf_run *run = &data->runs[point->run];
        double interval = run->axes[0].coords[point->after] - run->axes[0].coords[point->before];
        int digits = (int)fmin(fmax(floor(log10(fabs(point->time))) - floor(log10(interval * 1.001)) + 2, 2), 15);
        text = eqf_format(arena, "%s%s %.*g", text, k ? "," : "", digits, point->time);
        if (data->run_count > 1)
            text = eqf_format(arena, "%s (run %s)", text, run->label);
    }
    return group.count > MAX_LISTED_TIMES ? eqf_format(arena, "%s and %zu more", text, group.count - MAX_LISTED_TIMES)
                                          : text;
}

static int get_time_order(const eqf_model *model, const char *field)
{
    for (const eqf_equation *e = model->equations; e < model->equations + model->equation_count; e++)
        if (e->field && !strcmp(e->field, field))
            return e->order;
    return 0;
}

static bool is_ode(const eqf_model *model)
{
    for (const eqf_equation *e = model->equations; e < model->equations + model->equation_count; e++)
        if (e->is_discrete || e->diffusion || eqf_has_call(e->rhs, &eqf_delay_function))
            return false;
    return true;
}

/* Least squares of the velocities after the impacts on those before. `velocity` is NULL if the model has no such state.
 */
static eqf_impact estimate_impact(eqf_change_points group, const eqf_model *model, const eqf_dataset *data,
                                  eqf_arena *arena)
{
    const eqf_change_point *first = group.items;
    eqf_impact impact = {data->variables.fields[first->field], .side = first->velocity < 0 ? 1 : -1};
    double total_weight = 0, count = 0, sum_squares = 0;
    for (const eqf_change_point *p = group.items; p < group.items + group.count; p++) {
        if (isnan(p->restitution))
            continue;
        double weight = p->velocity * p->velocity, deviation = p->restitution - impact.restitution;
        total_weight += weight, count++;
        impact.level += weight / total_weight * (p->level - impact.level);
        impact.restitution += weight / total_weight * deviation;
        sum_squares += weight * deviation * (p->restitution - impact.restitution);
    }
    impact.standard_error = count > 1 ? sqrt(sum_squares / total_weight / (count - 1)) : NAN;
    int order = count > 0 && is_ode(model) ? get_time_order(model, impact.position) : 0;
    if (order > 1)
        impact.velocity = eqf_format(arena, "%s_t", impact.position);
    else if (order && first->velocity_field < data->field_count &&
             get_time_order(model, data->variables.fields[first->velocity_field]))
        impact.velocity = data->variables.fields[first->velocity_field];
    return impact;
}

static eqf_status store_impacts(eqf_model *model, eqf_change_points group, const char *times, const eqf_dataset *data,
                                eqf_arena *arena)
{
    eqf_impact impact = estimate_impact(group, model, data, arena);
    const eqf_field *field = &data->fields[group.items->field];
    if (!impact.velocity) {
        EQF_NOTE(model, "%s rebounds at %s. The equations hold between these impacts.", impact.position, times);
        return eqf_add_jumping_field(model, impact.position);
    }
    double resolution = pow(10, floor(log10(field->max - field->min)) - 3);
    EQF_NOTE(model,
             "%s rebounds from %g with a coefficient of restitution of %.3f, at %s. The equations hold between these "
             "impacts.",
             impact.position, resolution * round(impact.level / resolution) + 0.0, impact.restitution, times);
    return eqf_add_impact(model, &impact);
}

static eqf_status store_group(eqf_model *model, eqf_change_points group, const eqf_wrap_range *wrap_ranges,
                              const eqf_dataset *data)
{
    EQF_SCRATCH(scratch);
    const char *name = data->variables.fields[group.items->field], *times = format_times(group, data, scratch);
    eqf_wrap_range range = wrap_ranges ? wrap_ranges[group.items->field] : (eqf_wrap_range){0};
    switch (group.items->kind) {
    case EQF_WRAP:
        EQF_NOTE(model,
                 "%s is an angle between %g and %g, and wraps around at %s. The equations are for the unwrapped angle.",
                 name, range.low, range.low + range.period, times);
        return eqf_add_wrap_range(model, name, range);
    case EQF_IMPACT:
        return store_impacts(model, group, times, data, scratch);
    case EQF_JUMP:
        EQF_NOTE(model, "%s jumps at %s. The equations hold between these jumps, and do not predict them.", name,
                 times);
        return eqf_add_jumping_field(model, name);
    case EQF_ONSET:
        EQF_NOTE(model, "The system is at rest until %s starts to move at %s. The equations hold from there on.", name,
                 times);
        return eqf_set_onset(model);
    default:
        EQF_NOTE(model, "The input %s steps at %s.", name, times);
        return EQF_OK;
    }
}

eqf_status eqf_store_change_points(eqf_model *model, eqf_change_points points, const eqf_wrap_range *wrap_ranges,
                                   const eqf_dataset *data)
{
    EQF_SCRATCH(scratch);
    EQF_NEW(bool, is_stored, points.count, scratch);
    for (size_t k = 0; k < points.count; k++) {
        const eqf_change_point *point = &points.items[k];
        eqf_change_points group = {0};
        for (size_t j = k; !is_stored[k] && j < points.count; j++)
            if (is_same_group(point, &points.items[j])) {
                EQF_PUSH(group.items, group.count, scratch, points.items[j]);
                is_stored[j] = j > k;
            }
        if (group.count)
            EQF_TRY(store_group(model, group, wrap_ranges, data));
        if (k < MAX_STORED_POINTS)
            EQF_TRY(eqf_add_change_point(model, point->kind, data->variables.fields[point->field],
                                         data->run_count > 1 ? data->runs[point->run].label : NULL, point->time, NAN));
    }
    return EQF_CHECK_ARENA(&model->arena);
}
