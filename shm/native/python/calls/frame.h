/* Where in the call tree the running code is. */
#pragma once

#include "python/support/python.h"

typedef struct Frame {
    PyObject_HEAD
    struct Frame *outer;
    PyObject *context, *origin, *resource;
    uint64_t open_in; /* open while this is at least the process's fork count */
    const void *opener;
} Frame;

extern PyTypeObject fm_frame_type, fm_scope_type, fm_branch_type;
extern PyMethodDef fm_frame_functions[];
int fm_frame_init(void);
int fm_frames_begin(void); /* once in each interpreter */
/* A new reference to the nearest open frame; NULL at the top. */
Frame *fm_frame_current(void);
Frame *fm_frame_new(Frame *outer, PyObject *context, PyObject *origin, PyObject *resource);
int fm_frame_make_current(Frame *frame);
void fm_frame_close(Frame *self);
PyObject *fm_scope_new(PyObject *context, PyObject *origin, PyObject *resource);
PyObject *fm_branch_new(Frame *frame);
