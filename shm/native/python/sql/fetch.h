/* The time that reading a statement's rows takes, where the database makes them only as they are asked for.
 *
 * It is added to the breakdown, but is no call: so counts stay the server's, and no rule sees it. A read that is over
 * in a few microseconds waited for nothing, and costs only two looks at the clock.
 */
#pragma once

#include "python/segment/attachment.h"

#define FM_SHORTEST_READ 5000 /* ns */

/* 0 if nothing has been recorded yet, and so no statement either. */
static inline int64_t fm_fetch_clock(void)
{
    int64_t now;
    FM_LOCK
    Attachment *attachment = fm_here()->attachment;
    now = attachment ? fm_now(&attachment->segment->core) : 0;
    FM_UNLOCK
    return now;
}

static inline bool fm_fetch_counts(int64_t began, int64_t now) { return began > 0 && now - began >= FM_SHORTEST_READ; }

/* Takes the reference to the resource, which is NULL, perhaps with an error, if it is not metered. */
int fm_fetch_add(PyObject *resource, int64_t began, int64_t now);

extern PyMethodDef fm_fetch_functions[];
