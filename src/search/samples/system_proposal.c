#include "search/samples/system_proposal.h"
#include "base/thresholds.h"
#include "search/samples/delay_neighbors.h"
#include "search/trees/tree_method.h"
#include "selection/fit_result.h"
#include "selection/proposal.h"

enum { MAX_ROUNDS = 6, MAX_RIVALS_PER_ROUND = 4 };
/* An alternative is fitted if its screening cost is at most the first above the best. A term's removal is fitted if its
 * Wald statistic is below the second, which exceeds the penalty of a typical term. */
static const double MAX_COST_DIFFERENCE = 12, MAX_WALD_STATISTIC = 40;
/* A model that is further behind the archive's best has no alternative that would overtake it. */
static const double MAX_SCORE_DEFICIT = 150;

/* A choice of term sets: part 2e is the right-hand side of equation e, and part 2e + 1 its variance. */
typedef struct {
    eqf_term_set *parts;
    double cost_difference;
    eqf_archive_entry entry;
} system_variant;

typedef struct {
    size_t part, index;
    double wald_statistic;
} ranked_term;

/* A number inside a term, which the terms that hold the same number share as one free constant. */
typedef struct {
    double initial_value, guess;
    const eqf_expr *symbol; /* in the form under construction, or NULL */
    const char *name;       /* in the best variant's form, or NULL */
} inner_constant;

typedef struct {
    const eqf_search_task *task;
    const eqf_ranked_system *system;
    size_t part_count;
    system_variant best, *queue;
    uint64_t *tried_hashes;
    inner_constant *constants;
    size_t queue_count, tried_count, constant_count;
    eqf_arena *arena;
} variant_search;

bool eqf_supports_sample_search(const eqf_search_task *task)
{
    const eqf_discover_options *options = task->options;
    return task->data->axis_count == 1 && !options->known && !options->bounds && !options->dimensionless;
}

static size_t count_nonlinear_terms(const eqf_candidate_equation *equation)
{
    size_t count = 0;
    for (size_t i = 0; i < equation->term_count; i++)
        count += equation->terms[i].e->count > 0;
    return count;
}

bool eqf_has_simple_fit(const eqf_search_task *task)
{
    eqf_archive_entry best = eqf_get_best_entry(task->archive);
    const eqf_candidate *candidate = best.candidate;
    bool is_simple =
        best.is_noise_like && eqf_is_short_model(best, task->selector->config.model_template->equation_count);
    if (!is_simple || !candidate)
        return is_simple;
    if (eqf_is_free_form(&best) && eqf_get_free_run_error(best) > EQF_SENSOR_ERROR)
        return false; /* among so many trees, a short one fits any noisy orbit */
    for (size_t e = 0; e < candidate->equation_count; e++)
        if (candidate->equations[e].term_count > EQF_MAX_SIMPLE_TERMS &&
            count_nonlinear_terms(&candidate->equations[e]) > 1)
            return false;
    return candidate->fit.explained_fraction > EQF_MIN_EXPLAINED_FRACTION;
}

static eqf_term_sets get_alternatives(const eqf_ranked_system *system, size_t part)
{
    return part % 2 ? system->equations[part / 2].variance : system->equations[part / 2].rhs;
}

static eqf_status get_inner_constant(const eqf_expr **out, double value, eqf_model *form, variant_search *s)
{
    size_t index = 0;
    while (index < s->constant_count && s->constants[index].initial_value != value)
        index++;
    if (index == s->constant_count)
        EQF_PUSH(s->constants, s->constant_count, s->arena, (inner_constant){value, .guess = value});
    inner_constant *constant = &s->constants[index];
    if (!constant->symbol)
        EQF_TRY(eqf_add_free_constant(&constant->symbol, form, constant->guess));
    *out = constant->symbol;
    return EQF_OK;
}

/* As a state's lag shrinks, so does the integrator's step, and the equation turns into a finite difference. */
static void bound_lag(eqf_model_parameter *lag, const eqf_expr *delay, const eqf_dataset *data)
{
    size_t field = eqf_find_string(data->variables.fields, data->field_count, delay->args[0]->name);
    lag->lower_bound = data->fields[field].is_input ? 0 : delay->args[1]->value / 2;
}

/* Multiples of 1/2 are part of the form, as are the lags of a map. */
static eqf_status replace_inner_constants(const eqf_expr **out, const eqf_expr *e, eqf_model *form, variant_search *s)
{
    eqf_arena *arena = &form->arena;
    const eqf_expr *constant;
    bool is_free = (e->kind == EQF_NUMBER || e->kind == EQF_PRODUCT) && 2 * e->value != round(2 * e->value);
    *out = e;
    if (e->function == &eqf_delay_function && !s->system->is_discrete) {
        EQF_TRY(get_inner_constant(&constant, e->args[1]->value, form, s));
        bound_lag(&form->parameters[eqf_find_parameter(form->parameters, form->parameter_count, constant->name)], e,
                  s->task->archive->data);
        *out = eqf_rebuild_expr(e, (const eqf_expr *[]){e->args[0], constant}, arena);
    } else if (e->count && e->function != &eqf_delay_function) {
        EQF_NEW(const eqf_expr *, args, e->count, s->arena);
        for (size_t i = 0; i < e->count; i++)
            EQF_TRY(replace_inner_constants(&args[i], e->args[i], form, s));
        *out = is_free ? eqf_product(args, e->count, arena) : eqf_rebuild_expr(e, args, arena);
    }
    if (is_free) {
        EQF_TRY(get_inner_constant(&constant, e->value, form, s));
        *out = e->count ? eqf_mul(constant, *out, arena) : constant;
    }
    return EQF_OK;
}

/* The root of one term is g = s*sqrt(term), whose constant is the root of the term's coefficient. */
static bool is_amplitude(const eqf_term_set *parts, size_t part)
{
    return part % 2 && parts[part].count == 1;
}

const eqf_expr *eqf_take_square_root(const eqf_expr *e, eqf_arena *arena)
{
    if (e->kind == EQF_POWER && eqf_is_number(e->args[1], 2))
        return e->args[0];
    return eqf_pow_number(e->function == eqf_find_function("abs") ? e : eqf_call_builtin("abs", e, arena), 0.5, arena);
}

/* The coefficients are the first constants of the form, in the order of the parts. */
static eqf_status create_form(eqf_model **out, const eqf_term_set *parts, variant_search *s)
{
    const eqf_ranked_system *system = s->system;
    const eqf_expr *symbol;
    EQF_TRY(eqf_create_proposal_form(out, s->task->archive));
    eqf_model *form = *out;
    eqf_arena *arena = &form->arena;
    for (size_t p = 0; p < s->part_count; p++)
        for (const double *value = parts[p].coefficients; value < parts[p].coefficients + parts[p].count; value++)
            EQF_TRY(eqf_add_free_constant(&symbol, form, is_amplitude(parts, p) ? sqrt(fabs(*value)) : *value));
    for (size_t i = 0; i < s->constant_count; i++)
        s->constants[i].symbol = NULL;
    for (size_t p = 0, index = 0; p < s->part_count; p++) {
        const eqf_expr *sum = eqf_number(0, arena), *term;
        for (size_t i = 0; i < parts[p].count; i++) {
            term = eqf_copy_expr(eqf_expand_definitions(parts[p].terms[i].e, system->table, s->arena), arena);
            EQF_TRY(replace_inner_constants(&term, term, form, s));
            symbol = eqf_symbol(form->parameters[index++].name, arena);
            sum = eqf_add(
                sum, eqf_mul(symbol, is_amplitude(parts, p) ? eqf_take_square_root(term, arena) : term, arena), arena);
        }
        if (p % 2 == 0)
            EQF_PUSH(form->equations, form->equation_count, arena,
                     (eqf_equation){system->table->variables->fields[system->equations[p / 2].field],
                                    system->time_order, sum, .is_discrete = system->is_discrete});
        else if (parts[p].count)
            form->equations[p / 2].diffusion = is_amplitude(parts, p) ? sum : eqf_take_square_root(sum, arena);
    }
    if (system->details && json_object_update(form->details, system->details) != 0)
        return EQF_FAIL(EQF_NO_MEMORY, "out of memory");
    return EQF_CHECK_ARENA(arena);
}

static uint64_t hash_parts(const eqf_term_set *parts, size_t part_count)
{
    uint64_t hash = 0;
    for (size_t p = 0; p < part_count; p++) {
        hash *= 0x9e3779b97f4a7c15U;
        for (size_t i = 0; i < parts[p].count; i++)
            hash += parts[p].terms[i].e->hash;
    }
    return hash;
}

/* Queues the best variant with one part replaced, unless that is queued or fitted already. */
static eqf_status queue_variant(variant_search *s, size_t part, const eqf_term_set *set, double cost_difference)
{
    system_variant variant = {.cost_difference = cost_difference};
    EQF_CLONE(variant.parts, s->best.parts, s->part_count, s->arena);
    variant.parts[part] = *set;
    uint64_t hash = hash_parts(variant.parts, s->part_count);
    if (s->best.entry.form && hash == hash_parts(s->best.parts, s->part_count))
        return EQF_OK;
    for (size_t i = 0; i < s->tried_count + s->queue_count; i++)
        if (hash ==
            (i < s->tried_count ? s->tried_hashes[i] : hash_parts(s->queue[i - s->tried_count].parts, s->part_count)))
            return EQF_OK;
    EQF_PUSH(s->queue, s->queue_count, s->arena, variant);
    return EQF_OK;
}

/* The estimates of the best variant become the guesses of the next. */
static eqf_status adopt_variant(variant_search *s, const system_variant *variant)
{
    const eqf_model *form = variant->entry.form;
    eqf_model *initial_form;
    size_t index = 0;
    s->best = *variant;
    for (size_t p = 0; p < s->part_count; p++)
        for (size_t i = 0; i < variant->parts[p].count; i++)
            variant->parts[p].coefficients[i] =
                pow(form->parameters[index++].value, 1 + is_amplitude(variant->parts, p));
    EQF_TRY(create_form(&initial_form, variant->parts, s)); /* restores the symbols of its inner constants */
    for (inner_constant *constant = s->constants; constant < s->constants + s->constant_count; constant++) {
        constant->name = constant->symbol ? constant->symbol->name : NULL;
        if (constant->name)
            constant->guess =
                form->parameters[eqf_find_parameter(form->parameters, form->parameter_count, constant->name)].value;
    }
    return EQF_OK;
}

static int compare_variants(const void *left, const void *right)
{
    const system_variant *a = left, *b = right;
    return eqf_compare_doubles(&a->cost_difference, &b->cost_difference);
}

/* Fits the head of the queue, and empties it. */
static eqf_status propose_queued_variants(bool *has_improved, variant_search *s)
{
    eqf_proposal proposals[MAX_RIVALS_PER_ROUND] = {0};
    eqf_archive_entry entries[MAX_RIVALS_PER_ROUND];
    size_t count = EQF_MIN(s->queue_count, MAX_RIVALS_PER_ROUND);
    *has_improved = false;
    if (!count)
        return EQF_OK;
    qsort(s->queue, s->queue_count, sizeof *s->queue, compare_variants);
    for (size_t i = 0; i < count; i++) {
        EQF_TRY(create_form(&proposals[i].form, s->queue[i].parts, s));
        proposals[i].method = s->system->method;
    }
    EQF_TRY(eqf_propose_models(entries, s->task->archive, proposals, count));
    for (size_t i = 0; i < count; i++) /* a fit from poor guesses may be repeated from those of a better variant */
        if (entries[i].is_noise_like || s->best.entry.form)
            EQF_PUSH(s->tried_hashes, s->tried_count, s->arena, hash_parts(s->queue[i].parts, s->part_count));
    for (size_t i = 0; i < count; i++) {
        s->queue[i].entry = entries[i];
        if (entries[i].score < s->best.entry.score) {
            EQF_TRY(adopt_variant(s, &s->queue[i]));
            *has_improved = true;
        }
    }
    s->queue = NULL, s->queue_count = 0;
    return EQF_OK;
}

static eqf_status queue_removal(variant_search *s, ranked_term term)
{
    eqf_term_set set = s->best.parts[term.part];
    for (set.count--; term.index < set.count; term.index++) {
        set.terms[term.index] = set.terms[term.index + 1];
        set.coefficients[term.index] = set.coefficients[term.index + 1];
    }
    return queue_variant(s, term.part, &set, -INFINITY);
}

static eqf_status queue_variants(variant_search *s, size_t part, eqf_term_sets sets)
{
    for (size_t i = 0; i < sets.count; i++)
        EQF_TRY(queue_variant(s, part, &sets.items[i], 0));
    return EQF_OK;
}

static eqf_status queue_linearizations(variant_search *s, ranked_term term)
{
    eqf_term_sets sets;
    EQF_TRY(eqf_list_linearizations(&sets, &s->best.parts[term.part], term.index,
                                    s->system->equations[term.part / 2].dictionary, s->system->table, s->arena));
    return queue_variants(s, term.part, sets);
}

static eqf_status queue_undelayed_terms(variant_search *s, size_t equation)
{
    const eqf_dictionary *dictionary = s->system->equations[equation].dictionary;
    const eqf_term_set *set = &s->best.parts[2 * equation];
    size_t user_limit = (size_t)s->task->options->most_terms;
    eqf_term_sets sets;
    if (!dictionary || (user_limit && set->count >= user_limit))
        return EQF_OK;
    EQF_TRY(eqf_list_undelayed_extensions(&sets, set, dictionary, s->system->table, s->arena));
    return queue_variants(s, 2 * equation, sets);
}

static double compute_wald_statistic(const eqf_fit_result *fit, const char *name)
{
    size_t count = fit->system->parameter_names.count, index = eqf_find_parameter(fit->parameters, count, name);
    return index < count ? fmax(pow(fit->parameters[index].value / fit->parameters[index].standard_error, 2), 0)
                         : INFINITY;
}

static eqf_status set_inner_constant_to_zero(const eqf_expr **out, const eqf_expr *e, double value, eqf_arena *arena)
{
    *out = (e->kind == EQF_NUMBER || e->kind == EQF_PRODUCT) && e->value == value ? eqf_number(0, arena) : e;
    if (!(*out)->count)
        return EQF_OK;
    EQF_NEW(const eqf_expr *, args, e->count, arena);
    for (size_t i = 0; i < e->count; i++)
        EQF_TRY(set_inner_constant_to_zero(&args[i], e->args[i], value, arena));
    *out = eqf_rebuild_expr(e, args, arena);
    return EQF_OK;
}

/* A constant that takes a whole term with it is left to the removal of that term. */
static eqf_status queue_constant_removal(variant_search *s, size_t part, double value)
{
    eqf_term_set set = s->best.parts[part];
    for (eqf_term *term = set.terms; term < set.terms + set.count; term++) {
        EQF_TRY(set_inner_constant_to_zero(&term->e, term->e, value, s->arena));
        if (term->e->kind == EQF_NUMBER && !isnormal(term->e->value))
            return EQF_OK;
    }
    return queue_variant(s, part, &set, 0);
}

static eqf_status queue_constant_removals(variant_search *s, const eqf_fit_result *fit)
{
    for (const inner_constant *c = s->constants; c < s->constants + s->constant_count; c++)
        for (size_t p = 0; c->name && compute_wald_statistic(fit, c->name) < MAX_WALD_STATISTIC && p < s->part_count;
             p++)
            EQF_TRY(queue_constant_removal(s, p, c->initial_value));
    return EQF_OK;
}

/* Removes each weak inner constant. Removes the least significant term if it is weak, and otherwise linearizes the
 * least significant nonlinear one. */
static eqf_status queue_simplifications(variant_search *s)
{
    EQF_LIMIT_OPERATIONS(1); /* the standard errors suffice, without profile likelihoods */
    EQF_SCRATCH(scratch);
    eqf_fit_result fit;
    EQF_TRY(eqf_summarize_estimate(&fit, s->best.entry.estimate, scratch));
    ranked_term removed = {.wald_statistic = MAX_WALD_STATISTIC}, linearized = {.wald_statistic = INFINITY};
    for (size_t p = 0, index = 0; p < s->part_count; p++)
        for (size_t i = 0; i < s->best.parts[p].count; i++) {
            ranked_term term = {p, i, compute_wald_statistic(&fit, s->best.entry.form->parameters[index++].name)};
            if (term.wald_statistic < removed.wald_statistic && (p % 2 || s->best.parts[p].count > 1))
                removed = term;
            if (term.wald_statistic < linearized.wald_statistic && s->best.parts[p].terms[i].e->count &&
                s->system->equations[p / 2].dictionary)
                linearized = term;
        }
    EQF_TRY(queue_constant_removals(s, &fit));
    if (removed.wald_statistic < MAX_WALD_STATISTIC)
        return queue_removal(s, removed);
    return s->best.entry.is_noise_like && isfinite(linearized.wald_statistic) ? queue_linearizations(s, linearized)
                                                                              : EQF_OK;
}

static double sum_penalties(const eqf_term_set *set)
{
    double sum = 0;
    for (size_t i = 0; i < set->count; i++)
        sum += set->terms[i].penalty;
    return sum;
}

/* A set counts as simpler only if it is so than each one before it. */
static eqf_status queue_alternatives(variant_search *s)
{
    for (size_t p = 0; p < s->part_count; p++) {
        eqf_term_sets sets = get_alternatives(s->system, p);
        double max_penalty = sum_penalties(&s->best.parts[p]);
        for (const eqf_term_set *set = sets.items; set < sets.items + sets.count; set++) {
            double difference = set->cost - sets.items->cost;
            bool is_longer = set->count > s->best.parts[p].count && s->best.entry.is_noise_like,
                 is_simpler = sum_penalties(set) < max_penalty && difference < s->system->simplification_margin;
            if (is_simpler || difference < MAX_COST_DIFFERENCE / (is_longer ? 2 : 1))
                EQF_TRY(queue_variant(s, p, set, is_simpler ? 0 : difference));
            max_penalty = is_simpler ? sum_penalties(set) : max_penalty;
        }
    }
    return EQF_OK;
}

/* Terms that only absorb a misfit are not worth pruning, so one round suffices above the noise. At the noise level, the
 * operation budget stops neither the first round nor the pruning, because the answer would be overconfident. */
static eqf_status queue_rivals(variant_search *s, size_t round)
{
    const eqf_archive_entry *best = &s->best.entry;
    bool is_leading = best->score < eqf_get_best_entry(s->task->archive).score + MAX_SCORE_DEFICIT,
         has_budget = eqf_should_continue_search(s->task, s->system->method);
    if (eqf_is_stop_requested() || !is_leading || (!best->is_noise_like && (round || !has_budget)))
        return EQF_OK;
    EQF_TRY(queue_simplifications(s));
    for (size_t e = 0; e < s->system->equation_count && best->is_noise_like; e++)
        EQF_TRY(queue_undelayed_terms(s, e));
    return has_budget || !round ? queue_alternatives(s) : EQF_OK;
}

static void update_lags(const variant_search *s)
{
    const eqf_sample_table *table = s->system->table;
    for (const eqf_expr **e = table->definitions; e < table->definitions + table->names.count; e++)
        for (const inner_constant *c = s->constants; c < s->constants + s->constant_count; c++)
            if ((*e)->function == &eqf_delay_function && (*e)->args[1]->value == c->initial_value)
                *e = eqf_rebuild_expr(*e, (const eqf_expr *[]){(*e)->args[0], eqf_number(c->guess, s->task->arena)},
                                      s->task->arena);
}

eqf_status eqf_propose_ranked_system(eqf_archive_entry *out, const eqf_search_task *task,
                                     const eqf_ranked_system *system)
{
    EQF_SCRATCH(scratch);
    variant_search s = {task, system, 2 * system->equation_count, {.entry.score = INFINITY}, .arena = scratch};
    bool has_improved;
    EQF_ALLOC(s.best.parts, s.part_count, scratch);
    for (size_t p = 0; p < s.part_count; p++)
        if (get_alternatives(system, p).count)
            s.best.parts[p] = *get_alternatives(system, p).items;
    EQF_TRY(queue_variant(&s, 0, s.best.parts, 0));
    EQF_TRY(propose_queued_variants(&has_improved, &s));
    for (size_t round = 0;
         has_improved && round < MAX_ROUNDS && (s.best.entry.is_noise_like || !eqf_is_budget_exhausted()); round++) {
        EQF_TRY(queue_rivals(&s, round));
        EQF_TRY(propose_queued_variants(&has_improved, &s));
    }
    *out = s.best.entry;
    update_lags(&s);
    return EQF_CHECK_ARENA(scratch);
}
