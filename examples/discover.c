/* Finds the equations of a damped oscillator from columns in memory, or of the CSV files named on the command line.
 *
 *     cc discover.c $(pkg-config --cflags --libs eqfind) -lm -o discover
 */
#include <eqfind/eqfind.h>

#include <math.h>
#include <stdio.h>

enum { ROW_COUNT = 400 };

static eqf_status create_oscillator_dataset(eqf_dataset **out)
{
    double t[ROW_COUNT], p[ROW_COUNT], q[ROW_COUNT];
    for (int i = 0; i < ROW_COUNT; i++) {
        t[i] = 0.05 * i;
        p[i] = exp(-0.1 * t[i]) * cos(2 * t[i]);
        q[i] = exp(-0.1 * t[i]) * sin(2 * t[i]);
    }
    return eqf_dataset_from_columns(out, (const char *[]){"t", "p", "q"}, (const double *[]){t, p, q}, 3, ROW_COUNT,
                                    NULL);
}

int main(int argc, char **argv)
{
    eqf_dataset *data = NULL;
    eqf_model *model = NULL;
    char *text = NULL, *latex = NULL;

    eqf_status status = argc > 1 ? eqf_dataset_read(&data, (const char *const *)argv + 1, (size_t)argc - 1, NULL)
                                 : create_oscillator_dataset(&data);
    if (status == EQF_OK)
        status = eqf_discover(&model, data, NULL);
    if (status == EQF_OK)
        status = eqf_model_text(&text, model);
    if (status == EQF_OK)
        status = eqf_export(&latex, model, "latex", NULL);

    if (status != EQF_OK)
        fprintf(stderr, "%s\n", eqf_error_message());
    else if (eqf_model_verdict(model) == EQF_NONE)
        puts("No law was found.");
    else
        printf("%s\n%s", text, latex);

    eqf_free(latex);
    eqf_free(text);
    eqf_model_free(model);
    eqf_dataset_free(data);
    return status != EQF_OK;
}
