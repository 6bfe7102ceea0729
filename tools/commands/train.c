#include "training.h"

#include <stdio.h>
#include <string.h>

static int run_train(int argc, char **argv)
{
    eqf_train_options train_options = {.progress = create_terminal_progress(true)};
    const char *name = NULL, *equation_source = NULL;
    char names[MODEL_NAMES_SIZE];
    const cli_option options[] = {
        {"model", "NAME", list_models(names), .text = &name},
        TRAINING_OPTIONS(train_options, equation_source),
        {0},
    };
    cli_arguments args;
    parse_command(&args,
                  &(cli_syntax){"FILE... --model NAME -o NETWORK",
                                "Train a neural model. simulate and validate take its file in place of an equation.", 1,
                                0, JSON_OPTION_GROUP | ROLE_OPTION_GROUP | SEED_OPTION_GROUP, options,
                                .output_kind = EQF_NETWORK_FILE},
                  argc, argv);
    train_options.seed = args.seed;
    eqf_dataset *data = NULL;
    eqf_model *equation = NULL;
    char *network = NULL, *summary = NULL;
    eqf_status status = equation_source ? eqf_model_read(&equation, equation_source) : EQF_OK;
    train_options.equation = equation;
    status = status ? status : eqf_dataset_read(&data, args.arguments, args.argument_count, &args.roles);
    status = status ? status : eqf_train(&network, &summary, data, name, &train_options);
    /* Without an output file, print the network so that it is not lost. */
    bool has_output_file = is_file_path(args.output);
    if (!status && has_output_file)
        status = eqf_write_file(args.output, network, strlen(network));
    if (!status) {
        char **printed_text = has_output_file && !args.json ? &summary : &network;
        status = write_output(*printed_text, NULL);
        *printed_text = NULL;
    }
    eqf_free(network);
    eqf_free(summary);
    eqf_model_free(equation);
    eqf_dataset_free(data);
    return finish_command(status);
}

const cli_command train_command = {"Train a neural model of measurements", run_train};
