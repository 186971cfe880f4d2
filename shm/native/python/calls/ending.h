/* Ending a call, and counting it. */
#pragma once

#include "python/calls/call.h"

/* One that died is counted as abandoned, but the rules learn of its failure. A withdrawn call was never
 * meant as one. It stays among the passed, which cannot go down, and in no other figure. */
enum fm_ending { FM_CALL_FINISHED, FM_CALL_DIED, FM_CALL_ABANDONED, FM_CALL_WITHDRAWN };

int fm_ending_init(void);
/* These fail only if Python code that they run is interrupted, and have counted the call by then. */
int fm_call_end(Entry *self, enum fm_ending ending);
/* `failure_code`, unless NULL, becomes the response code if the exception is a failure. */
int fm_call_end_by(Entry *self, PyObject *type, PyObject *exception, PyObject *failure_code);
