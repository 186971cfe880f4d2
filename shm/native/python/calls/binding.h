/* The process's cache from names to memory. */
#pragma once

#include "python/limits/plan.h"
#include "core/calls/ring.h"

struct Binding {
    PyObject_HEAD
    struct fm_call_key key;
    size_t hash;
    Attachment *attachment;
    struct fm_series *series;
    struct fm_stripe *stripe;
    fm_atomic64 *flight;
    uint32_t ordinal;
    int64_t fresh_until; /* the ring has been advanced up to here */
    /* Made while memory or a lane was short, and worth making again from this time on. */
    int64_t retry_at;
    struct fm_plan *plan; /* NULL if no rule or slot concerns it */
    uint64_t change_count;  /* the header's, when the plan was made */
};

extern PyTypeObject fm_binding_type;
/* A new reference to the key's binding, or NULL if it has to be made. */
Binding *fm_bound(Attachment *attachment, const struct fm_call_key *key, int64_t now);
/* Make it, attaching again if need be. NULL with no error set if there is nowhere to record. */
Binding *fm_bind(const struct fm_call_key *key, PyObject *parent, int64_t *now);

static inline void fm_binding_advance(Binding *self, int64_t now)
{
    if (fm_unlikely(now >= self->fresh_until))
        self->fresh_until = fm_ring_advance(&self->attachment->segment->core, self->series, now);
}
