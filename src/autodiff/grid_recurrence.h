/* The recurrence of a multidimensional recurrent network, as one operation of a tape. */
#ifndef EQF_AUTODIFF_GRID_RECURRENCE_H
#define EQF_AUTODIFF_GRID_RECURRENCE_H

#include "autodiff/tape.h"

typedef struct {
    size_t axis_count;
    const size_t *extents;  /* [axis]; must stay valid until the backward pass */
    unsigned reversed_axes; /* bit a is set if axis a is scanned from its high end */
} eqf_grid_scan;

/* h[p] = tanh(drive[p] + sum over the axes a of U[a]' h[predecessor of p along a]), with h = 0 outside the grid. The
 * columns of `drive` are any number of row-major grids, and `weights` stacks the square matrices U[a]. */
eqf_tensor *eqf_scan_grid(eqf_tensor *drive, eqf_tensor *weights, eqf_grid_scan scan);

#endif
