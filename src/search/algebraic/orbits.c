#include "search/algebraic/orbits.h"

enum { MAX_COMPARED_RUNS = 16 };
/* Two states are equal within RELATIVE_TOLERANCE standard deviations plus NOISE_TOLERANCE noise sigmas. */
static const double RELATIVE_TOLERANCE = 0.05, NOISE_TOLERANCE = 4;

static bool contains_initial_state(const eqf_dataset *data, const eqf_run *trajectory, const eqf_run *other)
{
    for (size_t i = 0; i + 1 < trajectory->size; i++) {
        bool is_near = true;
        for (size_t f = 0; is_near && f < data->field_count; f++) {
            const eqf_field *field = &data->fields[f];
            const double *v = trajectory->values[f] + i;
            double tolerance = RELATIVE_TOLERANCE * field->stddev + NOISE_TOLERANCE * field->noise.sigma,
                   initial_value = other->values[f][0];
            is_near = field->is_input ||
                      (initial_value >= fmin(v[0], v[1]) - tolerance && initial_value <= fmax(v[0], v[1]) + tolerance);
        }
        if (is_near)
            return true;
    }
    return false;
}

bool eqf_has_multiple_orbits(const eqf_dataset *data)
{
    size_t run_count = EQF_MIN(data->run_count, MAX_COMPARED_RUNS), distinct_count = 0;
    bool is_duplicate[MAX_COMPARED_RUNS] = {0};
    for (size_t r = 0; r < run_count && distinct_count < 2; r++) {
        for (size_t other = 0; other < run_count && !is_duplicate[r]; other++) /* duplicates count once */
            is_duplicate[r] =
                other != r && !is_duplicate[other] && contains_initial_state(data, &data->runs[other], &data->runs[r]);
        distinct_count += !is_duplicate[r];
    }
    return distinct_count >= 2;
}

eqf_status eqf_detect_traveling_wave(bool *is_traveling_wave, const eqf_model_selector *selector, size_t field)
{
    EQF_SCRATCH(scratch);
    eqf_weak_system *system = selector->system;
    const eqf_dataset *data = eqf_get_weak_projection(system)->data;
    eqf_term terms[EQF_MAX_AXES + 1];
    for (size_t a = 0; a < EQF_MIN(data->axis_count, EQF_MAX_AXES); a++) { /* the field itself, then its gradient */
        eqf_jet jet = {.field = field};
        jet.orders.by_axis[a] = a > 0;
        EQF_TRY(eqf_create_term(&terms[a], eqf_create_jet_symbol(jet, &data->variables, scratch), &data->variables,
                                scratch));
    }
    EQF_TRY(eqf_create_term(&terms[data->axis_count], eqf_number(1, scratch), &data->variables, scratch));
    eqf_candidate_list ranking;
    eqf_candidate advection = {&(eqf_candidate_equation){.field = field, .order = 1}, .equation_count = 1};
    eqf_search_options search = selector->config.search;
    search.hyperparameter = 0, search.max_terms = EQF_COUNT(terms);
    EQF_TRY(eqf_screen_equation(&ranking, system, &advection, 0, &(eqf_dictionary){terms, data->axis_count + 1},
                                &search, scratch));
    /* A nearly converged traveling wave is as uninformative as an exact one. */
    const double min_explained_fraction = 0.999;
    *is_traveling_wave =
        ranking.items->fit.is_noise_like || ranking.items->fit.explained_fraction > min_explained_fraction;
    return EQF_OK;
}
