/* entry(), and the other ways to begin a call. */
#pragma once

#include "python/calls/call.h"

extern PyMethodDef fm_entry_functions[];
/* An inbound call in a context of its own, which is an exact str. `args` and `request` may be NULL. */
Entry *fm_begin_request(PyObject *context, PyObject *resource, PyObject *origin, PyObject *request_code, bool awaits,
                        PyObject *args, PyObject *request);
/* Begin the call if its turn has come. Returns the seconds to wait before asking again, or 0, or -1. */
double fm_call_resume(Entry *self);

static inline bool fm_is_queueing(const Entry *self) { return self->admission && self->admission->waiting; }
