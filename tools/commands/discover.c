#include "cli.h"

static int run_discover(int argc, char **argv)
{
    eqf_discover_options discover_options = {.progress = create_terminal_progress(false)};
    report_request report = {0};
    const cli_option options[] = {
        {"method", "NAME",
         "auto (the default), subset, stlsq, lasso, trees, forms, mass-matrix, polynomial, gmdh, combi, pnn, dpnn, "
         "dpnn-sigmoid, "
         "varying, differentiable-graph, "
         "koopman, koopman-dual, shooting, stiff, steps, map, sde, delay or hidden",
         .text = &discover_options.method},
        {"dictionary", "NAME|FILE", "The candidate terms", .text = &discover_options.dictionary, .is_input_path = true},
        {"form", "NAME", "The regression: weak (the default) or pointwise", .text = &discover_options.form},
        {"order", "N", "The order in time, from 1 to 4", .integer = &discover_options.time_order},
        {"max-terms", "N", "The most terms in an equation", .integer = &discover_options.most_terms},
        {"threshold", "FRACTION", "For stlsq: drop terms below this fraction of the left-hand side",
         .number = &discover_options.threshold},
        {"penalty", "FRACTION", "For lasso: a fraction of the penalty that leaves no term",
         .number = &discover_options.penalty},
        {"known", "EQUATIONS", "What is known, as in 'v_t = -k*sin(q) + ...'", .text = &discover_options.known},
        {"forbid", "TERMS", "Terms to leave out; 'u*...' is every multiple of u", .text = &discover_options.forbid},
        {"bounds", "LIMITS", "Limits on coefficients or constants, as in 'u_xx>0,0<k<2'",
         .text = &discover_options.bounds},
        {"criterion", "NAME", "For gmdh, combi and pnn: regularity (the default), bias or press",
         .text = &discover_options.criterion},
        {"time-limit", "SECONDS", "Stop searching after this long, and give the best so far",
         .number = &discover_options.time_limit},
        {"per-run", NULL, "Give each run its own constants and offset", .flag = &discover_options.per_run},
        {"no-algebraic", NULL, "Do not look for conservation laws and closures",
         .flag = &discover_options.no_algebraic},
        {"dimensionless", NULL, "Build the terms from dimensionless groups of the columns",
         .flag = &discover_options.dimensionless},
        REPORT_OPTIONS(report),
        STATES_OPTION(report),
        {0},
    };
    cli_arguments args;
    parse_command(&args,
                  &(cli_syntax){"FILE...", "Find the equations behind the measurements.", 1, 0,
                                JSON_OPTION_GROUP | ROLE_OPTION_GROUP | SEED_OPTION_GROUP, options,
                                .output_kind = EQF_MODEL_FILE},
                  argc, argv);
    eqf_dataset *data = NULL;
    eqf_model *model = NULL;
    eqf_status status = eqf_discover_check(&discover_options);
    status = status ? status : eqf_dataset_read(&data, args.arguments, args.argument_count, &args.roles);
    status = status ? status : eqf_discover(&model, data, &discover_options);
    status = status ? status : write_model(model, &args);
    status = status ? status : write_states(model, data, &report);
    status = status ? status : write_model_report(model, data, &report);
    eqf_model_free(model);
    eqf_dataset_free(data);
    return finish_command(status);
}

const cli_command discover_command = {"Find the equations behind measurements", run_discover};
