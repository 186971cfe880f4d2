/* Copy out what the circuit breakers say. */
#include "python/reading/reading.h"
#include "core/limits/controls.h"
#include "core/limits/states.h"

static PyObject *read_each(const struct fm_segment *segment, const struct fm_listing *listing, void *only_open)
{
    PyObject *rows = PyList_New(0);
    for (size_t i = 0; rows && i < listing->count; i++) {
        const struct fm_listed *listed = &listing->records[i];
        struct fm_text key;
        struct fm_state_name name;
        struct fm_state *state = listed->kind == FM_STATE ? fm_listed_record(segment, listed, &key) : NULL;
        if (!state || !(state->record.flags & FM_IS_BREAKER) || !fm_state_name(key, &name))
            continue;
        uint64_t says = only_open ? (uint64_t)fm_breaker_open_until(state) : fm_breaker_state(state);
        PyObject *row = ROW(NULL, COUNT(name.salt), COUNT(name.fingerprint), fm_decode(name.resource), COUNT(says));
        atomic_thread_fence(memory_order_acquire);
        if (row && ((only_open && !says) || !fm_listed_record(segment, listed, NULL)))
            Py_DECREF(row);
        else if (!fm_append(rows, row))
            Py_CLEAR(rows);
    }
    return rows;
}

static PyObject *read_breakers(Segment *self, PyObject *unused)
{
    return fm_read_table(self, FM_STATES, 0, read_each, NULL);
}

static PyObject *open_breakers(Segment *self, PyObject *unused)
{
    return fm_read_table(self, FM_STATES, 0, read_each, self);
}

PyMethodDef fm_state_methods[] = {
    {"read_breakers", FM_METHOD(read_breakers), METH_NOARGS, NULL},
    {"open_breakers", FM_METHOD(open_breakers), METH_NOARGS, NULL},
    {0},
};
