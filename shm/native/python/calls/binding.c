/* The process's own table from a call's arguments to addresses in the segment.
 *
 * A hit costs four cached hashes and, for literals, four pointer comparisons. Keys
 * are exact strs and ints, so no Python code runs while the table is in use.
 */
#include "python/calls/binding.h"

#define FIRST_SIZE 64

/* Longer names are looked up afresh each time, so that a flood of them is not kept. */
#define LONGEST_KEPT 1024

/* When the table is made anew, bindings that have not been used for this long are left out. */
#define LONGEST_IDLE (600 * FM_SECOND)

/* Calls in half a second, from which on a series is worth its stripes. */
#define BUSY 64

static inline size_t hash_key(const struct fm_call_key *key)
{
    PyObject *code = key->request_code;
    size_t of_code = PyLong_CheckExact(code) ? (size_t)PyLong_AsLongLong(code) : fm_hash_of_name(code);
    uint64_t hash = fm_hash_of_name(key->resource) + 3 * fm_hash_of_name(key->origin) +
                    5 * fm_hash_of_name(key->context) + 14 * of_code + key->inbound;
    return (size_t)(hash * UINT64_C(0x9e3779b97f4a7c15) >> 32);
}

FM_ALWAYS_INLINE Binding **position_for(Attachment *attachment, const struct fm_call_key *key, size_t hash)
{
    for (size_t at = hash;; at++) {
        Binding **position = &attachment->bindings[at & attachment->mask];
        if (!*position)
            return position;
        const struct fm_call_key *held = &(*position)->key;
        if ((*position)->hash == hash && fm_same(held->resource, key->resource) &&
            fm_same(held->origin, key->origin) && fm_same(held->request_code, key->request_code) &&
            fm_same(held->context, key->context) && held->inbound == key->inbound)
            return position;
    }
}

static bool is_worth_keeping(const Binding *binding, int64_t now)
{
    return binding && now < binding->retry_at && now - LONGEST_IDLE < binding->fresh_until;
}

static bool make_room(Attachment *attachment, int64_t now)
{
    /* Keys beyond the segment's series are a flood into overflow. Start again rather than grow. */
    if (attachment->bound >= 2 * (size_t)attachment->segment->core.settings.max_series)
        fm_bindings_clear(attachment);
    if (2 * attachment->bound < attachment->mask)
        return true;
    Binding **old = attachment->bindings;
    size_t old_size = old ? attachment->mask + 1 : 0, size = FIRST_SIZE, kept = 0;
    for (size_t i = 0; i < old_size; i++)
        kept += is_worth_keeping(old[i], now);
    while (size < 4 * kept)
        size *= 2;
    Binding **fresh = PyMem_Calloc(size, sizeof *fresh);
    if (!fresh)
        return false;
    attachment->bindings = fresh;
    attachment->mask = size - 1;
    attachment->bound = kept;
    for (size_t i = 0; i < old_size; i++) {
        if (is_worth_keeping(old[i], now)) {
            *position_for(attachment, &old[i]->key, old[i]->hash) = old[i];
            old[i] = NULL;
        }
    }
    /* Last, because freeing a plan can run a finalizer, which may record. */
    for (size_t i = 0; i < old_size; i++)
        Py_XDECREF(old[i]);
    PyMem_Free(old);
    return 2 * attachment->bound < attachment->mask;
}

static bool is_short(PyObject *value)
{
    return PyLong_CheckExact(value) || PyUnicode_GET_LENGTH(value) <= LONGEST_KEPT;
}

static void keep(Attachment *attachment, Binding *binding, int64_t now)
{
    const struct fm_call_key *key = &binding->key;
    if (attachment != fm_here()->attachment || !is_short(key->context) || !is_short(key->resource) ||
        !is_short(key->origin) || !is_short(key->request_code) || !make_room(attachment, now))
        return;
    Binding **position = position_for(attachment, key, binding->hash);
    attachment->bound += !*position;
    Py_XSETREF(*position, (Binding *)Py_NewRef(binding));
}

static Binding *look_up(Attachment *attachment, const struct fm_call_key *key, PyObject *parent, int64_t now)
{
    struct fm_name context, resource, origin, request_code, above;
    if (!fm_encode(key->context, FM_NAME_BYTES, &context) || !fm_encode(key->resource, FM_NAME_BYTES, &resource) ||
        !fm_encode(key->origin, FM_NAME_BYTES, &origin) ||
        !fm_encode(key->request_code, FM_CODE_BYTES, &request_code) || !fm_encode(parent, FM_NAME_BYTES, &above))
        return NULL;
    struct fm_names names = {fm_text_of(&context),      fm_text_of(&resource), fm_text_of(&origin),
                             fm_text_of(&request_code), fm_text_of(&above),    key->inbound};
    const struct fm_segment *segment = &attachment->segment->core;
    bool overflowed;
    struct fm_series *series = fm_series_for(segment, &names, fm_stamp(segment, now, 0), &overflowed);
    Binding *self = series ? PyObject_New(Binding, &fm_binding_type) : NULL;
    if (!self)
        return NULL;
    self->key = (struct fm_call_key){Py_NewRef(key->context), Py_NewRef(key->resource), Py_NewRef(key->origin),
                                     Py_NewRef(key->request_code), key->inbound};
    self->attachment = (Attachment *)Py_NewRef(attachment);
    self->series = series;
    self->ref = fm_ref(segment, series);
    self->stripe = fm_first_stripe(series);
    self->last_code = NULL;
    self->last_count = &self->stripe->by_code[0];
    self->last_word = self->stripe->first_words;
    self->overflowed = overflowed;
    self->fresh_until = self->sweeps = self->uses = 0;
    self->plan = NULL;
    self->change_count = attachment->change_count;
    PyObject *planner = Py_XNewRef(attachment->planner);
    bool planned = !planner || fm_plan_compile(attachment, key, planner, &self->plan);
    Py_XDECREF(planner);
    if (!planned) {
        fm_hook_failed();
        Py_DECREF(self);
        return NULL;
    }
    self->retry_at = overflowed || (self->plan && self->plan->lacks_room) ? now + FM_SECOND : INT64_MAX;
    return self;
}

Binding *fm_bound(Attachment *attachment, const struct fm_call_key *key, int64_t now)
{
    Binding *binding = attachment->bindings ? *position_for(attachment, key, hash_key(key)) : NULL;
    return binding && now < binding->retry_at ? (Binding *)Py_NewRef(binding) : NULL;
}

bool fm_binding_renew(Binding *self, int64_t now)
{
    const struct fm_segment *segment = &self->attachment->segment->core;
    const struct fm_seat *seat = &self->attachment->seat;
    /* The caller's reading can be from before the sweep began. */
    uint32_t stamp = fm_stamp(segment, self->sweeps == seat->sweeps ? now : fm_now(segment), 0);
    if (!fm_follow(segment, self->ref, 0, NULL) || !fm_series_touch(segment, self->series, stamp))
        return false;
    fm_ring_advance(segment, self->series, now);
    self->stripe = fm_stripe_for(segment, self->series, seat->lane, self->uses >= BUSY);
    Py_CLEAR(self->last_code);
    self->last_count = &self->stripe->by_code[0];
    self->last_word = self->stripe->first_words;
    self->fresh_until = (now / FM_HALF_SECOND + 1) * FM_HALF_SECOND;
    self->sweeps = seat->sweeps;
    self->uses = 0;
    return true;
}

/* Whether a binding that lacks room, or the lack of one, may be mended at once. */
static bool can_be_mended(Attachment *attachment, int64_t now)
{
    const struct fm_segment *segment = &attachment->segment->core;
    /* Memory also seems short when the segment is damaged or the app has closed its descriptor. */
    if (segment->fd >= 0 && !(fm_intact(segment) && fm_is_file(segment, segment->fd)))
        attachment->check_at = 0;
    return !attachment->check_at || now >= fm_load(&segment->header->sweep_at);
}

Binding *fm_bind(const struct fm_call_key *key, PyObject *parent, int64_t *now, fm_atomic64 **visit)
{
    if (key->inbound && !fm_here()->attachment->has_served && fm_begin_serving(now) <= 0)
        return NULL;
    for (int tries = 1;; tries++) {
        if (fm_load(&fm_here()->attachment->segment->core.header->switched_off))
            return NULL;
        /* Planning runs Python code, and so can any allocation, through a finalizer. */
        Attachment *attachment = (Attachment *)Py_NewRef(fm_here()->attachment);
        const struct fm_segment *segment = &attachment->segment->core;
        uint64_t rules_version = attachment->rules_version;
        *visit = fm_begin_visit(attachment);
        Binding *binding = look_up(attachment, key, parent, fm_now(segment));
        *now = fm_now(segment);
        bool is_ours = attachment->fork_count == *fm_fork_count;
        bool lacks_room = !binding || binding->retry_at != INT64_MAX;
        bool again = tries == 1 && !PyErr_Occurred() && (!is_ours || (lacks_room && can_be_mended(attachment, *now)));
        if (binding && is_ours && !again && fm_binding_advance(binding, *now)) {
            binding->hash = hash_key(key);
            if (rules_version == attachment->rules_version)
                keep(attachment, binding, *now);
            Py_DECREF(attachment);
            return binding;
        }
        fm_end_visit(attachment, *visit);
        if (again && is_ours)
            fm_sweep_all(segment, &attachment->seat);
        Py_DECREF(attachment);
        Py_XDECREF(binding);
        if (!again || fm_attached(now) <= 0)
            return NULL;
    }
}

static void binding_dealloc(Binding *self)
{
    Py_DECREF(self->key.context);
    Py_DECREF(self->key.resource);
    Py_DECREF(self->key.origin);
    Py_DECREF(self->key.request_code);
    Py_XDECREF(self->last_code);
    Py_DECREF(self->attachment);
    if (self->plan)
        Py_DECREF(self->plan->source);
    PyMem_Free(self->plan);
    PyObject_Free(self);
}

PyTypeObject fm_binding_type =
    FM_TYPE("forkmeter._native.Binding", Binding, .tp_dealloc = (destructor)binding_dealloc);
