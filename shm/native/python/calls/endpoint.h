/* One request, as its inner calls know it: the outermost inbound call.
 *
 * A web adapter may begin that call only once it knows the route, and middleware makes calls before then. So it enters
 * an arrival, a scope whose endpoint has no name yet, and the call takes that endpoint over when it begins.
 */
#pragma once

#include "python/segment/attachment.h"

/* One inner call or several, or the endpoint itself, whose two names are empty. */
struct fm_finished {
    PyObject *parent, *resource; /* an empty parent is the endpoint */
    int64_t calls, errors;
    int64_t batched; /* those of `calls` that only a `count` above 1 stands for */
    int64_t elapsed, own;
};

typedef struct Endpoint {
    PyObject_HEAD
    PyObject *name;
    PyObject *trace;        /* of its `traceparent`, or NULL */
    Attachment *attachment; /* whose lane it keeps busy; NULL before it has begun and after it has ended */
    uint64_t open_in;       /* as a frame's */
    uint64_t running;       /* inner calls, at any depth */
    int64_t covered;        /* the time in which there was one, up to `since` */
    int64_t since;
    struct fm_finished *early; /* what finished while its name was empty */
    size_t early_count;
} Endpoint;

extern PyTypeObject fm_endpoint_type;
Endpoint *fm_endpoint_new(PyObject *name);
void fm_endpoint_begin(Endpoint *self, Attachment *attachment, int64_t now);
void fm_endpoint_end(Endpoint *self, int64_t now);

/* Keep the lane busy for a request whose call has not begun. The result, which may be NULL, is for the second. */
Attachment *fm_hold_lane(void);
void fm_release_lane(Attachment *held);

static inline bool fm_endpoint_is_open(const Endpoint *self) { return self && self->open_in == fm_this_fork(); }

/* An inner call begins or ends. Time never runs backwards here, whichever thread read the clock first. */
static inline void fm_endpoint_note(Endpoint *self, int change, int64_t now)
{
    if (now > self->since) {
        self->covered += self->running ? now - self->since : 0;
        self->since = now;
    }
    self->running += (uint64_t)change;
}
