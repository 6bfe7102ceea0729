#include "cli.h"

static int run_terms(int argc, char **argv)
{
    eqf_discover_options discover_options = {0};
    const cli_option options[] = {
        {"dictionary", "NAME|FILE", "The candidate terms", .text = &discover_options.dictionary, .is_input_path = true},
        {"order", "N", "The order in time, 1 (the default) or 2", .integer = &discover_options.time_order},
        {"forbid", "TERMS", "Terms to leave out; 'u*...' is every multiple of u", .text = &discover_options.forbid},
        {0},
    };
    cli_arguments args;
    parse_command(&args,
                  &(cli_syntax){"FILE...", "List the candidate terms that a dictionary gives for this data.", 1, 0,
                                JSON_OPTION_GROUP | ROLE_OPTION_GROUP, options, .output_kind = EQF_ANY_FILE},
                  argc, argv);
    eqf_dataset *data = NULL;
    char *text = NULL;
    eqf_status status = eqf_dataset_read(&data, args.arguments, args.argument_count, &args.roles);
    status = status ? status : eqf_list_terms(&text, data, &discover_options, args.json);
    status = status ? status : write_output(text, args.output);
    eqf_dataset_free(data);
    return finish_command(status);
}

const cli_command terms_command = {"List the candidate terms for a file", run_terms};
