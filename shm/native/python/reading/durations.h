/* Calls by fine bucket, packed into bytes. The collector's _durations.py tells the format. */
#pragma once

#include "python/support/python.h"

#include "core/calls/totals.h"

extern PyMethodDef fm_durations_functions[];

/* Of the `calls`, those that no word has are in the bucket for unknown durations. */
PyObject *fm_pack_durations(const void *words, size_t word_count, uint64_t calls);
