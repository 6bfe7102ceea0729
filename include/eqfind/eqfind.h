/* The whole public API. */
#ifndef EQFIND_EQFIND_H
#define EQFIND_EQFIND_H

#include <eqfind/compare.h>
#include <eqfind/dataset.h>
#include <eqfind/discover.h>
#include <eqfind/export.h>
#include <eqfind/fit.h>
#include <eqfind/model.h>
#include <eqfind/output.h>
#include <eqfind/report.h>
#include <eqfind/runtime.h>
#include <eqfind/simulate.h>
#include <eqfind/status.h>
#include <eqfind/sweep.h>
#include <eqfind/train.h>
#include <eqfind/validate.h>

#endif
