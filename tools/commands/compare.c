#include "training.h"

#include <eqfind/compare.h>
#include <string.h>

static eqf_status write_comparison(const eqf_comparison *comparison, const cli_arguments *args,
                                   const report_request *report)
{
    char *text;
    eqf_report *html_report;
    eqf_status status = EQF_OK;
    bool is_json = args->json || (args->output && !strcmp(args->output, "-"));
    if (is_file_path(args->output) && !(status = eqf_comparison_json(&text, comparison)))
        status = write_output(text, args->output);
    if (!status && !(status = (is_json ? eqf_comparison_json : eqf_comparison_text)(&text, comparison)))
        status = write_output(text, NULL);
    if (!status && is_report_requested(report) && !(status = eqf_comparison_report(&html_report, comparison)))
        status = write_report(html_report, report);
    return status;
}

static int run_compare(int argc, char **argv)
{
    eqf_compare_options compare_options = {.train.progress = create_terminal_progress(true)};
    report_request report = {0};
    const char *equation_source = NULL;
    char names[MODEL_NAMES_SIZE];
    const cli_option options[] = {
        {"with", "NAME,...|all", list_models(names), .text = &compare_options.with},
        {"method", "NAME", "How to discover the closed form", .text = &compare_options.search.method},
        {"dictionary", "NAME|FILE", "Its candidate terms", .text = &compare_options.search.dictionary,
         .is_input_path = true},
        {"known", "EQUATIONS", "What is known of it", .text = &compare_options.search.known},
        TRAINING_OPTIONS(compare_options.train, equation_source),
        {"sizes", NULL, "Train smaller networks too, as a report does", .flag = &compare_options.sizes},
        REPORT_OPTIONS(report),
        {0},
    };
    cli_arguments args;
    parse_command(&args,
                  &(cli_syntax){"FILE...", "Compare the closed form with neural models, on data that none of them saw.",
                                1, 0, JSON_OPTION_GROUP | ROLE_OPTION_GROUP | SEED_OPTION_GROUP, options,
                                .output_kind = EQF_COMPARISON_FILE},
                  argc, argv);
    compare_options.train.seed = args.seed;
    compare_options.sizes |= is_report_requested(&report);
    eqf_dataset *data = NULL;
    eqf_model *equation = NULL;
    eqf_comparison *comparison = NULL;
    eqf_status status = equation_source ? eqf_model_read(&equation, equation_source) : EQF_OK;
    compare_options.train.equation = equation;
    status = status ? status : eqf_dataset_read(&data, args.arguments, args.argument_count, &args.roles);
    status = status ? status : eqf_compare(&comparison, data, &compare_options);
    status = status ? status : write_comparison(comparison, &args, &report);
    eqf_comparison_free(comparison);
    eqf_model_free(equation);
    eqf_dataset_free(data);
    return finish_command(status);
}

const cli_command compare_command = {"Compare the closed form with neural models", run_compare};
