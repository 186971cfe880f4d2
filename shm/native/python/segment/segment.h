/* A mapped segment, as Python holds it. */
#pragma once

#include "python/support/interpreter.h"
#include "core/segment/segment.h"

typedef struct {
    PyObject_HEAD
    struct fm_segment core;
    Py_buffer view;
    PyObject *keeper, *path;
    bool guarded;
    _Atomic int attachments; /* one can be freed outside FM_LOCK */
} Segment;

extern PyTypeObject fm_segment_type;
extern PyMethodDef fm_segment_functions[];
bool fm_segment_is_writable(Segment *self); /* or sets an error */
