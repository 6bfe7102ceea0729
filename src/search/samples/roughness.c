#include "search/samples/roughness.h"
#include "data/noise.h"

/* Doubling the lag multiplies high-order differences by 1 for white noise, by sqrt(2) for a Brownian path, and by far
 * more for a smooth one. */
static const double MIN_BROWNIAN_RATIO = 1.2, MAX_BROWNIAN_RATIO = 1.8;
/* A relative increment that only noise above 1.5 times the signal would give. */
static const double MAP_INCREMENT = 1.2;

double eqf_compute_relative_increment(const eqf_dataset *data)
{
    double largest = 0;
    for (size_t f = 0; f < data->field_count; f++) {
        double sum_squares = 0, count = 0;
        for (const eqf_run *run = data->runs; !data->fields[f].is_input && run < data->runs + data->run_count; run++)
            for (size_t i = 1; i < run->size; i++, count++)
                sum_squares += pow(run->values[f][i] - run->values[f][i - 1], 2);
        largest = fmax(largest, sqrt(sum_squares / fmax(count, 1)) / eqf_get_variation(&data->fields[f]));
    }
    return largest;
}

eqf_status eqf_test_roughness(bool *is_rough, const eqf_dataset *data)
{
    EQF_SCRATCH(scratch);
    *is_rough = data->axis_count == 1 && eqf_compute_relative_increment(data) > MAP_INCREMENT;
    for (size_t f = 0; data->axis_count == 1 && f < data->field_count && !*is_rough; f++) {
        eqf_difference_statistics near = {0, EQF_DIFFERENCE_ORDER, .lag = 1}, far = {0, EQF_DIFFERENCE_ORDER, .lag = 2};
        if (data->fields[f].is_input || !eqf_is_noisy(&data->fields[f]))
            continue;
        EQF_TRY(eqf_compute_difference_statistics(&near, data, f, scratch));
        EQF_TRY(eqf_compute_difference_statistics(&far, data, f, scratch));
        *is_rough = far.rms > MIN_BROWNIAN_RATIO * near.rms && far.rms < MAX_BROWNIAN_RATIO * near.rms;
    }
    return EQF_OK;
}

bool eqf_has_rough_fit(const eqf_archive *archive)
{
    eqf_archive_entry best = eqf_get_best_entry(archive);
    const eqf_state_space_model *system = best.estimate ? best.estimate->model->system : NULL;
    return best.is_noise_like && system &&
           (system->noise_names.count ||
            (system->is_discrete && eqf_compute_relative_increment(archive->data) > EQF_COARSE_INCREMENT));
}
