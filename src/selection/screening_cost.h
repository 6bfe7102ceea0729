/* The cost that orders unfitted candidates, and so decides which are fitted. It is no likelihood, and never a score. */
#ifndef EQF_SELECTION_SCREENING_COST_H
#define EQF_SELECTION_SCREENING_COST_H

#include "likelihood/candidate.h"

/* Equals chi2 up to fit->chi2_threshold. The excess is systematic and counts as few independent rows: to offset its
 * penalty, a term must reduce it by a large factor or explain a substantial fraction of the signal. */
double eqf_compute_screening_cost(double chi2, const eqf_fit_statistics *fit);

/* The same at fit->chi2, with a charge for terms that lower it by inflating the variance of the rows. */
double eqf_compute_weak_screening_cost(const eqf_fit_statistics *fit);

#endif
