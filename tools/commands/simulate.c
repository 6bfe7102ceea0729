#include "solving.h"

#include <stdio.h>
#include <string.h>

static eqf_status write_table(const eqf_simulation *simulation, const cli_arguments *args)
{
    char *text;
    clear_progress();
    eqf_status status = args->json                   ? eqf_simulation_json(&text, simulation)
                        : is_file_path(args->output) ? eqf_simulation_save_csv(args->output, simulation)
                                                     : eqf_simulation_print_csv(stdout, simulation);
    if (status == EQF_OK && args->json)
        status = write_output(text, args->output);
    if (*eqf_simulation_notes(simulation))
        fprintf(stderr, "%s\n", eqf_simulation_notes(simulation));
    return status;
}

static int run_simulate(int argc, char **argv)
{
    eqf_simulate_options simulate_options = {0};
    const char *reference_path = NULL;
    bool lists_catalogue = false;
    report_request report = {0};
    const cli_option options[] = {
        {"like", "FILE", "Take the grid, initial condition, boundary values and inputs from a table",
         .text = &reference_path, .is_input_path = true},
        {"domain", "RANGES", "From, to and how many samples, as in t=0:4:101,x=0:2*pi:128",
         .text = &simulate_options.domain},
        {"start", "FORMULAS", "The initial condition, as in 'u=exp(-x**2),u_t=0', or v=-1:1 for a random number",
         .text = &simulate_options.start},
        {"boundary", "CONDITIONS", "periodic (the default), or as in 'neumann; u x low: dirichlet sin(t)'",
         .text = &simulate_options.boundary},
        {"drive", "FORMULAS", "The inputs, as in 'force=sin(t)'", .text = &simulate_options.drive},
        {"runs", "N",
         "Make N runs, each from its own random initial condition; with --like, N sample paths for each run",
         .integer = &simulate_options.runs},
        {"noise", "FRACTION", "Add Gaussian noise, as a fraction of each field's standard deviation",
         .number = &simulate_options.noise},
        {"interval", "LEVEL", "Add the predictive interval of this probability, as in 0.95",
         .number = &simulate_options.interval},
        SOLVE_OPTIONS(simulate_options.solve),
        REPORT_OPTIONS(report),
        {"list", NULL, "List the catalogue's models", .flag = &lists_catalogue},
        {0},
    };
    cli_arguments args;
    parse_command(&args,
                  &(cli_syntax){"MODEL",
                                "Solve a model and write the table. MODEL is a file, a name in the catalogue, or the "
                                "equations themselves.",
                                0, 1, JSON_OPTION_GROUP | ROLE_OPTION_GROUP | SEED_OPTION_GROUP, options,
                                .output_kind = EQF_ANY_FILE},
                  argc, argv);
    if (lists_catalogue) {
        char *text;
        eqf_status status = eqf_list_catalogue(&text);
        return finish_command(status ? status : write_output(text, args.output));
    }
    if (!args.argument_count) {
        fputs("eqfind simulate: expected MODEL; --list shows the catalogue\n", stderr);
        return EXIT_USAGE_ERROR;
    }
    simulate_options.solve.source = args.arguments[0];
    simulate_options.solve.seed = (unsigned)args.seed;
    simulate_options.solve.progress =
        create_terminal_progress(simulate_options.solve.solver && strcmp(simulate_options.solve.solver, "lines") != 0);
    args.roles.keep_spikes = true; /* outlier detection uses interior samples, which must not affect the simulation */
    eqf_dataset *data = NULL;
    eqf_simulation *simulation = NULL;
    const char *output_path = is_file_path(args.output) ? args.output : NULL;
    simulate_options.csv_path = args.json ? NULL : output_path;
    eqf_status status = args.json && output_path ? eqf_check_output(output_path, EQF_SIMULATION_FILE) : EQF_OK;
    if (status == EQF_OK && reference_path)
        status = eqf_dataset_read(&data, &reference_path, 1, &args.roles);
    simulate_options.like = data, simulate_options.graph = args.roles.graph;
    status = status ? status : eqf_simulate(&simulation, &simulate_options);
    status = status ? status : write_table(simulation, &args);
    if (status == EQF_OK && is_report_requested(&report)) {
        eqf_report *html_report;
        status = eqf_report_simulation(&html_report, simulation);
        status = status ? status : write_report(html_report, &report);
    }
    eqf_simulation_free(simulation);
    eqf_dataset_free(data);
    return finish_command(status);
}

const cli_command simulate_command = {"Solve a model and write the table", run_simulate};
