/* The only use of PyThreadState's `context`, which is not documented. */
#pragma once

#include "python/support/python.h"

/* Of a ContextVar's present value, to which the caller has one reference: whether nothing else leads to it but the
 * running context. No copy of that context, as a task has, can then see it change. False if in doubt. */
bool fm_is_only_in_this_context(PyObject *value);
