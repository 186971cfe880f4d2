/* Where each endpoint's time goes. */
#pragma once

#include "python/calls/endpoint.h"

/* A built-in family; see _segment/builtin.py. Its labels are the endpoint, the parent and the resource. An endpoint's
 * own row has only the first, and calls outside any endpoint have only the others. */
#define FM_BREAKDOWN "forkmeter:breakdown"
enum { FM_ROW_CALLS, FM_ROW_ERRORS, FM_ROW_TICKS, FM_ROW_OWN_TICKS, FM_ROW_BATCHED, FM_ROW_CELLS };

extern PyTypeObject fm_row_type, fm_rows_type;
/* These are for outside any visit of the call's own. They fail only if Python code that they run is interrupted. */
int fm_breakdown_add(Endpoint *endpoint, const struct fm_finished *call, int64_t now);
/* Once the endpoint has its name. */
int fm_breakdown_add_early(Endpoint *endpoint, int64_t now);
