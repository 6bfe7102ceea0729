#include "solving.h"

#include <eqfind/validate.h>
#include <string.h>

/* An output file receives JSON, as in `discover`. */
static eqf_status write_validation(const eqf_validation *validation, const cli_arguments *args)
{
    char *text;
    bool has_output_file = is_file_path(args->output);
    eqf_status status = args->json || (args->output && !has_output_file) ? eqf_validation_json(&text, validation)
                                                                         : eqf_validation_text(&text, validation);
    status = status ? status : write_output(text, NULL);
    if (status == EQF_OK && has_output_file)
        status = eqf_validation_json(&text, validation);
    return status == EQF_OK && has_output_file ? write_output(text, args->output) : status;
}

static int run_validate(int argc, char **argv)
{
    eqf_validate_options validate_options = {0};
    report_request report = {0};
    const cli_option options[] = {
        {"horizon", "TIME", "Restart the simulation after this much time; by default only under chaos",
         .number = &validate_options.horizon},
        {"keep-start", NULL, "Take each initial condition from the smoothed data, and do not fit it",
         .flag = &validate_options.keep_start},
        SOLVE_OPTIONS(validate_options.solve),
        REPORT_OPTIONS(report),
        STATES_OPTION(report),
        {0},
    };
    cli_arguments args;
    parse_command(&args,
                  &(cli_syntax){"MODEL FILE...", "Simulate a model and measure it against the data.", 2, 0,
                                JSON_OPTION_GROUP | ROLE_OPTION_GROUP | SEED_OPTION_GROUP, options,
                                .output_kind = EQF_VALIDATION_FILE},
                  argc, argv);
    validate_options.solve.source = args.arguments[0];
    validate_options.solve.seed = (unsigned)args.seed;
    validate_options.solve.progress =
        create_terminal_progress(validate_options.solve.solver && strcmp(validate_options.solve.solver, "lines") != 0);
    eqf_dataset *data = NULL;
    eqf_validation *validation = NULL;
    eqf_status status = eqf_dataset_read(&data, args.arguments + 1, args.argument_count - 1, &args.roles);
    status = status ? status : eqf_validate(&validation, data, &validate_options);
    status = status ? status : write_validation(validation, &args);
    if (status == EQF_OK && is_report_requested(&report)) {
        eqf_report *html_report;
        status = eqf_report_validation(&html_report, validation);
        status = status ? status : write_report(html_report, &report);
    }
    eqf_model *model = NULL;
    if (status == EQF_OK && report.states_path)
        status = eqf_model_read(&model, args.arguments[0]);
    status = status ? status : write_states(model, data, &report);
    eqf_model_free(model);
    eqf_validation_free(validation);
    eqf_dataset_free(data);
    return finish_command(status);
}

const cli_command validate_command = {"Measure a model against data", run_validate};
