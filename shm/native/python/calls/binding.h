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
    PyObject *last_code; /* the response code that `last_count` is for; NULL for none */
    struct fm_count *last_count;
    fm_atomic64 *last_word; /* of the stripe's fine buckets */
    /* Until then, and while the header's sweeps are these, the series is touched and its ring advanced. */
    int64_t fresh_until;
    uint32_t sweeps;
    uint32_t uses; /* since then */
    /* Made while room was short, and worth making again from this time on. */
    int64_t retry_at;
    struct fm_plan *plan;  /* NULL if no rule or slot concerns it */
    uint64_t change_count; /* the header's, when the plan was made */
    bool overflowed;
    struct fm_ref ref; /* of the series */
};

extern PyTypeObject fm_binding_type;
/* A new reference to the key's binding, or NULL if it has to be made. */
Binding *fm_bound(Attachment *attachment, const struct fm_call_key *key, int64_t now);
/* Make it, attaching again if need be, and begin a visit. NULL with no error set if there is nowhere to record. */
Binding *fm_bind(const struct fm_call_key *key, PyObject *parent, int64_t *now, fm_atomic64 **visit);
bool fm_binding_renew(Binding *self, int64_t now);

/* Within a visit, before adding to the series. False if it has been retired. */
static inline bool fm_binding_advance(Binding *self, int64_t now)
{
    return !fm_unlikely(now >= self->fresh_until || self->sweeps != self->attachment->seat.sweeps) ||
           fm_binding_renew(self, now);
}

/* Begin a visit, unless the binding leads to something that has been retired. */
static inline bool fm_binding_visit(Binding *self, int64_t now, fm_atomic64 **visit)
{
    *visit = fm_begin_visit(self->attachment);
    if (fm_binding_advance(self, now) && (!self->plan || fm_plan_touch(self->attachment, self->plan, now)))
        return true;
    fm_end_visit(self->attachment, *visit);
    return false;
}

/* If there is one, a visit has begun. */
FM_ALWAYS_INLINE Binding *fm_binding_for(const struct fm_call_key *key, PyObject *parent, int64_t *now,
                                         fm_atomic64 **visit)
{
    if (fm_attached(now) <= 0)
        return NULL;
    Attachment *attachment = fm_here()->attachment;
    if (fm_sweep_if_due(&attachment->segment->core, &attachment->seat, *now))
        *now = fm_now(&attachment->segment->core);
    Binding *binding = fm_bound(attachment, key, *now);
    if (!fm_unlikely(!binding || !fm_binding_visit(binding, *now, visit)))
        return binding;
    Py_XDECREF(binding);
    return fm_bind(key, parent, now, visit);
}

/* Likewise, for a call that has waited or run since it had `old`. */
static inline Binding *fm_binding_in_force(Binding *old, bool rules_have_changed, int64_t *now, fm_atomic64 **visit)
{
    if (!rules_have_changed && fm_binding_visit(old, *now, visit))
        return (Binding *)Py_NewRef(old);
    Binding *current = fm_binding_for(&old->key, fm_empty, now, visit);
    bool makes_do = !current && !PyErr_Occurred() && old->attachment->fork_count == *fm_fork_count &&
                    fm_binding_visit(old, *now, visit);
    return makes_do ? (Binding *)Py_NewRef(old) : current;
}

static inline bool fm_has_old_rules(const Binding *binding)
{
    return fm_load(&binding->attachment->segment->core.header->preamble.change_count) != binding->change_count &&
           binding->attachment == fm_here()->attachment;
}
