/* The Entry type: a call as the app holds it. */
#pragma once

#include "python/calls/call.h"

int fm_entry_init(void);
/* A tracer further in begins its span after a request's call, so this looks for one again. */
int fm_entry_answers(Entry *self);
/* Join the trace of a `traceparent` header, if that is a sampled one. */
int fm_entry_follow(Entry *self, PyObject *header);
