#include "selection/screening_cost.h"
#include "base/thresholds.h"

/* Rows that leave more than noise have a common cause. They count as this many independent ones, so that a typical term
 * must roughly halve the excess; or it may explain 2% of the signal, which counts as the second. */
static const double MAX_SYSTEMATIC_ROWS = 18, MAX_SIGNAL_ROWS = 600;

double eqf_compute_screening_cost(double chi2, const eqf_fit_statistics *fit)
{
    double excess = chi2 - fit->chi2_threshold;
    if (!(excess > 0))
        return chi2;
    double effective_row_count = fmin(MAX_SYSTEMATIC_ROWS, fmax(0.1 * fit->row_count, 8));
    double cost = effective_row_count * log1p(excess / effective_row_count) +
                  fmin(fit->row_count, MAX_SIGNAL_ROWS) * excess / fmax(fit->null_chi2, chi2);
    return fit->chi2_threshold + fmin(cost, excess);
}

double eqf_compute_weak_screening_cost(const eqf_fit_statistics *fit)
{
    if (!(fit->variance_inflation < EQF_MAX_VARIANCE_INFLATION))
        return eqf_compute_screening_cost(fmax(fit->chi2, fit->row_count) * fit->variance_inflation, fit);
    return eqf_compute_screening_cost(fit->chi2, fit) +
           (fit->chi2 > fit->chi2_threshold ? MAX_SYSTEMATIC_ROWS * log(fit->variance_inflation) : 0);
}
