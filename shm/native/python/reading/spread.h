/* A row's durations by fine bucket. */
#pragma once

#include "python/support/python.h"

extern PyMethodDef fm_spread_functions[];
