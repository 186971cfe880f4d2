/* Copying a segment's figures out as Python values. */
#pragma once

#include "python/segment/segment.h"
#include "core/calls/ring.h"

extern PyMethodDef fm_series_methods[], fm_sample_methods[]; /* of a Segment */
int fm_reader_init(PyObject *module);
PyObject *fm_window_row(const struct fm_window *window);
