/* --report, --plots and --states. */
#include "cli.h"

eqf_status write_states(const eqf_model *model, const eqf_dataset *data, const report_request *request)
{
    if (!request->states_path)
        return EQF_OK;
    char *text;
    eqf_simulation *table;
    eqf_progress progress = create_terminal_progress(false);
    eqf_status status = eqf_reconstruct_states(&table, model, data, &progress);
    status = status ? status : eqf_simulation_csv(&text, table);
    eqf_simulation_free(table);
    return status ? status : write_output(text, request->states_path);
}

bool is_report_requested(const report_request *request)
{
    return request->html_path || request->plot_directory;
}

eqf_status write_report(eqf_report *report, const report_request *request)
{
    eqf_status status = EQF_OK;
    if (request->html_path) {
        char *html;
        status = eqf_report_html(&html, report);
        status = status ? status : write_output(html, request->html_path);
    }
    if (status == EQF_OK && request->plot_directory)
        status = eqf_report_save_plots(report, request->plot_directory);
    eqf_report_free(report);
    return status;
}

eqf_status write_model_report(const eqf_model *model, const eqf_dataset *data, const report_request *request)
{
    if (!is_report_requested(request))
        return EQF_OK;
    eqf_report *report;
    eqf_progress progress = create_terminal_progress(false);
    eqf_status status = eqf_report_model(&report, model, data, &progress);
    return status ? status : write_report(report, request);
}
