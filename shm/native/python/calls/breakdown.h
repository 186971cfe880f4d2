/* Where each endpoint's time goes. */
#pragma once

#include "python/calls/endpoint.h"

/* A built-in family; see _segment/builtin.py. Its labels are the endpoint, the parent and the resource. An endpoint's
 * own row has only the first, and calls outside any endpoint have only the others. */
#define FM_BREAKDOWN "forkmeter:breakdown"
enum { FM_ROW_CALLS, FM_ROW_ERRORS, FM_ROW_TICKS, FM_ROW_OWN_TICKS, FM_ROW_CELLS };

struct fm_finished {
    Endpoint *endpoint;          /* NULL if there is none */
    PyObject *parent, *resource; /* both empty for the endpoint itself; `parent` as fm_frame_caller() gives it */
    uint64_t count;
    bool failed;
    int64_t elapsed, own;
};

extern PyTypeObject fm_row_type;
/* Outside any visit of the call's own. Fails only if Python code that it runs is interrupted. */
int fm_breakdown_add(const struct fm_finished *call);
