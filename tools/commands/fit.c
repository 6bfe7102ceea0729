#include "cli.h"

#include <eqfind/fit.h>

static int run_fit(int argc, char **argv)
{
    eqf_fit_options fit_options = {0};
    report_request report = {0};
    const cli_option options[] = {
        {"solver", "NAME", "lines (the default), pinn or surrogate", .text = &fit_options.solver},
        {"bounds", "LIMITS", "Limits on the constants, as in 'k>0,0<d<2'", .text = &fit_options.bounds},
        {"per-run", NULL, "Also fit each run by itself", .flag = &fit_options.per_run},
        {"time-limit", "SECONDS", "Stop after this long; a neural solver keeps its best estimate",
         .number = &fit_options.time_limit},
        REPORT_OPTIONS(report),
        STATES_OPTION(report),
        {0},
    };
    cli_arguments args;
    parse_command(&args,
                  &(cli_syntax){"MODEL FILE...", "Estimate the named constants of a given form.", 2, 0,
                                JSON_OPTION_GROUP | ROLE_OPTION_GROUP | SEED_OPTION_GROUP, options,
                                .output_kind = EQF_MODEL_FILE},
                  argc, argv);
    fit_options.seed = (unsigned)args.seed;
    fit_options.progress = create_terminal_progress(fit_options.solver != NULL);
    eqf_dataset *data = NULL;
    eqf_model *model_template = NULL, *model = NULL;
    eqf_status status = eqf_model_read(&model_template, args.arguments[0]);
    status = status ? status : eqf_dataset_read(&data, args.arguments + 1, args.argument_count - 1, &args.roles);
    status = status ? status : eqf_model_fit(&model, model_template, data, &fit_options);
    status = status ? status : write_model(model, &args);
    status = status ? status : write_states(model, data, &report);
    status = status ? status : write_model_report(model, data, &report);
    eqf_model_free(model);
    eqf_model_free(model_template);
    eqf_dataset_free(data);
    return finish_command(status);
}

const cli_command fit_command = {"Estimate the named constants of a given form", run_fit};
