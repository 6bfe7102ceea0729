/* Validation of a sweep that requires each system's data. */
#include "api/sweep/samples.h"
#include "expr/neighbors.h"

/* A system whose simulation exceeds this timeout is not validated further. */
static const double CHECK_TIMEOUT_SECONDS = 5;

typedef struct {
    const eqf_trial *first, *end;
    double timeout;
} trial_range;

static eqf_status check_ground_truth(const eqf_model *truth, const eqf_variables *variables)
{
    EQF_SCRATCH(scratch);
    eqf_strings names = {0};
    for (const eqf_equation *e = truth->equations; e < truth->equations + truth->equation_count; e++) {
        if (e->field)
            EQF_PUSH(names.items, names.count, scratch, e->field);
        const eqf_expr *rhs = eqf_bind_parameters(e->rhs, truth->parameters, truth->parameter_count, scratch);
        EQF_TRY(eqf_separate_neighbor_sums(&rhs, rhs, scratch));
        EQF_TRY(eqf_collect_symbols(&names, rhs, scratch));
    }
    for (size_t i = 0; i < names.count; i++)
        if (!eqf_is_neighbor_sum(names.items[i]) && !eqf_parse_jet(&(eqf_jet){0}, names.items[i], variables) &&
            eqf_parse_axis_symbol(names.items[i], variables) < 0)
            return EQF_FAIL(EQF_BAD_INPUT,
                            "the true equations contain %s, which is neither in the data nor a constant "
                            "with a value; specify them in 'truth'",
                            names.items[i]);
    return EQF_OK;
}

static eqf_status check_search(const eqf_trial *trial, const eqf_dataset *data)
{
    eqf_discover_options search = trial->method->search;
    search.dictionary = trial->dictionary->source;
    if (search.known) {
        eqf_model *known;
        EQF_TRY(eqf_model_read(&known, search.known));
        eqf_model_free(known);
    }
    char *terms;
    EQF_TRY(eqf_list_terms(&terms, data, &search, false));
    eqf_free(terms);
    return EQF_OK;
}

static eqf_status check_trial_range(trial_range trials, double timeout)
{
    EQF_SCRATCH(scratch);
    const eqf_sweep_system *system = trials.first->system;
    const eqf_dataset *data;
    eqf_status status = eqf_create_system_dataset(&data, system, trials.first->seed, timeout, scratch);
    if (status != EQF_OK)
        return status == EQF_NUMERICAL ? EQF_OK : status; /* another seed may succeed */
    if (system->truth)
        EQF_TRY(check_ground_truth(system->truth, &data->variables));
    for (const eqf_trial *t = trials.first; t < trials.end; t++)
        if (t->dictionary && (t == trials.first || t->method != t[-1].method || t->dictionary != t[-1].dictionary))
            EQF_TRY_AT(check_search(t, data), "%s with the dictionary %s", t->method->name, t->dictionary->name);
    return EQF_OK;
}

static eqf_status check_system(void *ranges, size_t index)
{
    trial_range trials = ((const trial_range *)ranges)[index];
    eqf_status status = check_trial_range(trials, fmin(trials.timeout, CHECK_TIMEOUT_SECONDS));
    if (status == EQF_OK)
        return EQF_OK;
    return EQF_FAIL(status == EQF_BAD_CALL ? EQF_BAD_INPUT : status, "for %s: %s", trials.first->system->name,
                    eqf_error_message());
}

eqf_status eqf_check_trials(const eqf_sweep *sweep)
{
    EQF_SCRATCH(scratch);
    trial_range *ranges = NULL;
    size_t count = 0;
    for (const eqf_trial *t = sweep->trials; t < sweep->trials + sweep->trial_count; t++) {
        if (!count || t->system != t[-1].system)
            EQF_PUSH(ranges, count, scratch, (trial_range){t, t, sweep->timeout});
        ranges[count - 1].end++;
    }
    return eqf_run_parallel(count, check_system, ranges);
}
