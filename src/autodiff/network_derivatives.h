/* Network evaluation: values and exact input derivatives (Taylor mode), and gradients of their linear combinations
 * (reverse mode). All quantities are in data units. Matrices are [quantity][point]. */
#ifndef EQF_AUTODIFF_NETWORK_DERIVATIVES_H
#define EQF_AUTODIFF_NETWORK_DERIVATIVES_H

#include "linalg/dense.h"
#include "autodiff/network.h"
#include "autodiff/taylor_series.h"

/* Points per block: enough to fill the SIMD registers, few enough to fit in cache. */
enum { EQF_AUTODIFF_BLOCK_SIZE = 64 };

/* Workspace of one thread. Evaluation does not allocate. */
typedef struct eqf_autodiff_workspace eqf_autodiff_workspace;

/* `partials` lists the requested derivatives, order 0 included; NULL requests only the value. The network's scalings
 * are read at each call, so the network must outlive the workspace. */
eqf_status eqf_create_autodiff_workspace(eqf_autodiff_workspace **out, const eqf_network *network,
                                         const eqf_partial *partials, size_t partial_count, eqf_arena *arena);

/* `in` is [input][point], for any number of points; row (partial * output_count + output) of `out` receives that
 * derivative. `weights` has weight_count elements and must remain unchanged until eqf_run_backward_pass. */
void eqf_run_forward_pass(eqf_matrix out, eqf_autodiff_workspace *workspace, const double *weights, eqf_matrix in);

/* Outputs of eqf_run_backward_pass. Each is optional. */
typedef struct {
    eqf_matrix jacobian; /* [point][weight], overwritten: the per-point gradients */
    double *gradient;    /* [weight], accumulated: their sum over the points */
    eqf_matrix inputs;   /* [input][point], overwritten */
} eqf_gradients;

/* Gradients of sum_k seeds[k][point] * out[k][point], after an eqf_run_forward_pass on at most EQF_AUTODIFF_BLOCK_SIZE
 * points. May be repeated with other seeds. */
void eqf_run_backward_pass(eqf_gradients out, eqf_autodiff_workspace *workspace, eqf_matrix seeds);

/* Multithreaded forward pass with the network's own weights, for a single evaluation at many points. */
eqf_status eqf_evaluate_network(eqf_matrix out, const eqf_network *network, const eqf_partial *partials,
                                size_t partial_count, eqf_matrix in);

#endif
