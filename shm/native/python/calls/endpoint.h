/* One request, as its inner calls know it: the outermost inbound call. */
#pragma once

#include "python/segment/attachment.h"

typedef struct Endpoint {
    PyObject_HEAD
    PyObject *name;         /* empty until a call has begun with it; see arrival.c */
    PyObject *early;        /* arrival.c's, or NULL */
    PyObject *rows;         /* breakdown.c's, for this name; NULL until they are needed */
    Attachment *attachment; /* whose lane it keeps busy; NULL before it has begun and after it has ended */
    uint64_t open_in;       /* as a frame's */
    uint64_t running;       /* inner calls, at any depth */
    int64_t covered;        /* the time in which there was one, up to `since` */
    int64_t since;
} Endpoint;

extern PyTypeObject fm_endpoint_type;
Endpoint *fm_endpoint_new(PyObject *name);
void fm_endpoint_begin(Endpoint *self, Attachment *attachment, int64_t now);
void fm_endpoint_end(Endpoint *self, int64_t now);
void fm_endpoint_give_up(Endpoint *self); /* no call will begin with it */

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
