/* The collector's side of the leases.
 *
 * Calls that a reset on another host has voided stay in their budget until its next call, and only the lease tells
 * them from the rest. So such a lease is *parked* when it is dropped: it grants nothing, has no limit and is not read.
 * A worker that uses it gives it its limit again.
 */
#include "python/limits/leases.h"
#include "core/limits/budgets.h"
#include "core/limits/leases.h"

/* A worker sets `was_reset` to 1. Writing clears it only once it has been read, so that no reset is lost between. */
enum { RESET_UNREAD = 1, RESET_READ };

static struct fm_spent spent_of(const struct fm_segment *segment, uint64_t id, struct fm_lease *lease, int64_t now)
{
    struct fm_terms terms = {id, UINT32_MAX, fm_load(&lease->seconds), fm_load(&lease->void_before)};
    return fm_budget_look(segment, &terms, 0, now);
}

static void drop_or_park(const struct fm_segment *segment, uint64_t id, struct fm_lease *lease, int64_t now)
{
    struct fm_terms unvoided = {id, UINT32_MAX, fm_load(&lease->seconds)};
    if (fm_load(&lease->was_reset) == RESET_UNREAD)
        return;
    if (fm_load(&lease->void_before) &&
        fm_budget_look(segment, &unvoided, 0, now).calls > spent_of(segment, id, lease, now).calls)
        lease->limit = lease->granted = lease->elsewhere = lease->demand = 0;
    else
        fm_lease_drop(segment, id);
}

/* `seen` keeps a hash of each place's last row, so that a key which has not changed costs no object. */
static bool is_news(PyObject *seen, uint32_t place, struct fm_text figures)
{
    char *kept = PyByteArray_AS_STRING(seen) + place * sizeof(uint64_t);
    uint64_t hash = fm_hash(figures, 0);
    bool differs = memcmp(kept, &hash, sizeof hash);
    memcpy(kept, &hash, sizeof hash);
    return differs;
}

static bool fit(PyObject *seen, size_t size)
{
    if ((size_t)PyByteArray_GET_SIZE(seen) == size)
        return true;
    if (PyByteArray_Resize(seen, (Py_ssize_t)size))
        return false;
    memset(PyByteArray_AS_STRING(seen), 0, size);
    return true;
}

static PyObject *read_leases(Segment *self, PyObject *args)
{
    const struct fm_segment *segment = &self->core;
    struct fm_leases table = fm_leases(segment);
    PyObject *seen = NULL;
    if (!PyArg_ParseTuple(args, "|Y", &seen) || !fm_segment_is_writable(self) ||
        (seen && !fit(seen, sizeof(uint64_t) * table.count * FM_LEASE_WAYS)))
        return NULL;
    int64_t now = fm_now(segment);
    PyObject *rows = PyList_New(0);
    for (uint32_t i = 0; rows && i < table.count * FM_LEASE_WAYS; i++) {
        struct fm_lease_set *set = &table.sets[i / FM_LEASE_WAYS];
        struct fm_lease *lease = &set->leases[i % FM_LEASE_WAYS];
        uint64_t id = fm_load(&set->ids[i % FM_LEASE_WAYS]);
        if (!id || !fm_load(&lease->seconds) || fm_lease_find(segment, id) != lease)
            continue;
        if (!fm_load(&lease->limit) && !fm_load(&lease->was_reset)) {
            drop_or_park(segment, id, lease, now);
            continue;
        }
        uint32_t was_reset = fm_load(&lease->was_reset);
        if (was_reset)
            atomic_store(&lease->was_reset, RESET_READ);
        struct fm_spent spent = spent_of(segment, id, lease, now);
        uint32_t granted = fm_load(&lease->granted), limit = fm_load(&lease->limit), demand = fm_load(&lease->demand);
        uint64_t figures[] = {id, limit, spent.calls, demand, granted};
        if (seen && !is_news(seen, i, FM_BYTES_OF(figures)) && !was_reset)
            continue;
        PyObject *row = Py_BuildValue("KIIIINLN", (unsigned long long)id, limit, fm_load(&lease->seconds),
                                      spent.calls, demand,
                                      granted ? PyLong_FromUnsignedLong(granted - 1) : Py_NewRef(Py_None),
                                      (long long)spent.free_in, PyBool_FromLong(was_reset));
        if (!row || PyList_Append(rows, row))
            Py_CLEAR(rows);
        Py_XDECREF(row);
    }
    return rows;
}

static PyObject *write_lease(Segment *self, PyObject *args)
{
    const struct fm_segment *segment = &self->core;
    unsigned long long id;
    unsigned limit, seconds, granted, elsewhere;
    long long free_in;
    int reset;
    if (!PyArg_ParseTuple(args, "KIIIILp", &id, &limit, &seconds, &granted, &elsewhere, &free_in, &reset) ||
        !fm_segment_is_writable(self))
        return NULL;
    fm_leases_make_as_operator(segment);
    struct fm_lease *lease = id ? fm_lease_obtain(segment, id) : NULL;
    if (!lease)
        Py_RETURN_NONE;
    int64_t now = fm_now(segment);
    lease->limit = limit;
    lease->seconds = seconds;
    lease->granted = granted + 1;
    lease->elsewhere = elsewhere;
    lease->free_elsewhere_at = free_in > 0 ? now + free_in : 0;
    fm_cas(&lease->was_reset, &(uint32_t){RESET_READ}, 0);
    if (reset)
        lease->void_before = now;
    return PyLong_FromUnsignedLong(spent_of(segment, id, lease, now).calls);
}

static PyObject *drop_lease(Segment *self, PyObject *args)
{
    unsigned long long id;
    if (!PyArg_ParseTuple(args, "K", &id) || !fm_segment_is_writable(self))
        return NULL;
    struct fm_lease *lease = id ? fm_lease_find(&self->core, id) : NULL;
    if (lease)
        drop_or_park(&self->core, id, lease, fm_now(&self->core));
    Py_RETURN_NONE;
}

static PyObject *note_hosts(Segment *self, PyObject *args)
{
    unsigned hosts;
    long long good_for;
    if (!PyArg_ParseTuple(args, "IL", &hosts, &good_for) || !fm_segment_is_writable(self))
        return NULL;
    atomic_store(&self->core.header->hosts, hosts);
    atomic_store(&self->core.header->hosts_until, fm_now(&self->core) + good_for);
    Py_RETURN_NONE;
}

static PyObject *read_hosts(Segment *self, PyObject *unused)
{
    return PyLong_FromUnsignedLong(fm_load(&self->core.header->hosts));
}

PyMethodDef fm_lease_methods[] = {
    {"read_hosts", FM_METHOD(read_hosts), METH_NOARGS, NULL},
    {"read_leases", FM_METHOD(read_leases), METH_VARARGS, NULL},
    {"write_lease", FM_METHOD(write_lease), METH_VARARGS, NULL},
    {"drop_lease", FM_METHOD(drop_lease), METH_VARARGS, NULL},
    {"note_hosts", FM_METHOD(note_hosts), METH_VARARGS, NULL},
    {0},
};
