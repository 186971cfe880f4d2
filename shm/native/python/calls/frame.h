/* Where in the call tree the running code is. */
#pragma once

#include "python/calls/endpoint.h"

typedef struct Frame {
    PyObject_HEAD
    struct Frame *outer;
    PyObject *context, *origin, *resource;
    Endpoint *endpoint; /* NULL outside any */
    PyObject *caller;   /* where `resource` is empty: the call of that endpoint in which the context was entered */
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
/* Likewise for a new frame, which the caller may find replaced by an equal one. */
int fm_frame_enter(Frame **frame);
void fm_frame_close(Frame *self);
PyObject *fm_scope_at(const Frame *frame);
PyObject *fm_branch_new(Frame *frame);
/* Replace the endpoint of a request that has just begun with that of its arrival, if that is one and is still free. */
bool fm_frame_take_over(Frame *frame, PyObject *arrival);

/* The resource that a call made in this frame is an inner call of, or NULL. In an arrival it is empty. A context
 * starts a new tree for Sentinel, but does not take its calls out of the request, for as long as that lasts. */
static inline PyObject *fm_frame_caller(const Frame *frame)
{
    return !frame                                 ? NULL
           : frame->resource != fm_empty          ? frame->resource
           : fm_endpoint_is_open(frame->endpoint) ? frame->caller
                                                  : NULL;
}
