/* The options of every command that solves a model. */
#ifndef EQFIND_SOLVING_H
#define EQFIND_SOLVING_H

#include "cli.h"

#include <eqfind/simulate.h>

// clang-format off
#define SOLVE_OPTIONS(solve)                                                                                           \
    {"solver", "NAME", "lines (the default), random-features, pinn, dgm or dgm-penalty", .text = &(solve).solver},                      \
    {"set", "VALUES", "Constants in place of the model's, as in a=1,d=0.05", .text = &(solve).constants},              \
    {"tolerance", "ERROR", "The relative error to aim at", .number = &(solve).tolerance},                              \
    {"time-limit", "SECONDS", "Stop solving after this long", .number = &(solve).time_limit}
// clang-format on

#endif
