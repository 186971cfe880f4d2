/* Which trace a call belongs to. A trace is a bytes object of FM_TRACE_BYTES. */
#pragma once

#include "python/support/interpreter.h"
#include "core/calls/exemplars.h"

/* That of a sampled `traceparent` header. NULL for any other value, and with an error only if memory is short. */
PyObject *fm_trace_in_header(PyObject *header);
/* Make `*trace` that of OpenTelemetry's current span, if there is a sampled one. This can run Python code. */
int fm_follow_span(PyObject **trace);

static inline bool fm_has_tracer(void) { return fm_unlikely(fm_here()->hooks.spans); }
