/* A request that has arrived, and whose call cannot begin until its route is known. */
#pragma once

#include "python/calls/breakdown.h"

extern PyMethodDef fm_arrival_functions[];
/* 1 if the call has been put aside or dropped because its endpoint has no name, 0 if it is to be counted, or -1. */
int fm_arrival_keep(const struct fm_finished *call);
