/* The app's middleware runs before the route is known, and its calls belong to the request all the same.
 *
 * So arrive() makes the endpoint at once, with an empty name, and a scope in which it is the caller. The call that
 * begins later takes that endpoint and names it. Inner calls that end before then are put aside until settle().
 * If the request is refused or excluded instead, they turn out to have been made outside any endpoint.
 */
#include "python/calls/arrival.h"
#include "python/calls/frame.h"

struct sum {
    uint64_t count;
    int64_t elapsed;
};

static bool awaits_its_name(const Endpoint *endpoint)
{
    return endpoint->name == fm_empty && fm_endpoint_is_open(endpoint);
}

int fm_arrival_keep(const struct fm_finished *call)
{
    Endpoint *endpoint = call->endpoint;
    PyObject *key = PyTuple_Pack(3, call->parent, call->resource, call->failed ? Py_True : Py_False);
    PyObject *zero = key ? PyByteArray_FromStringAndSize((const char *)&(struct sum){0}, sizeof(struct sum)) : NULL;
    PyObject *fresh = zero ? PyDict_New() : NULL;
    int outcome = !fresh ? -1 : endpoint->name == fm_empty && call->parent == fm_empty;
    if (fresh && awaits_its_name(endpoint)) { /* asked only now, since an allocation can let other threads run */
        if (!endpoint->early)
            endpoint->early = Py_NewRef(fresh);
        PyObject *kept = PyDict_SetDefault(endpoint->early, key, zero);
        if ((outcome = kept ? 1 : -1) > 0) {
            struct sum *sum = (struct sum *)PyByteArray_AS_STRING(kept);
            sum->count += call->count;
            sum->elapsed += call->elapsed;
        }
    }
    Py_XDECREF(fresh);
    Py_XDECREF(zero);
    Py_XDECREF(key);
    return outcome;
}

static int count_early(Endpoint *endpoint)
{
    PyObject *early = endpoint->early, *key, *kept;
    int outcome = 0;
    endpoint->early = NULL;
    for (Py_ssize_t at = 0; early && !outcome && PyDict_Next(early, &at, &key, &kept);) {
        const struct sum *sum = (const struct sum *)PyByteArray_AS_STRING(kept);
        outcome = fm_breakdown_add(&(struct fm_finished){endpoint, PyTuple_GET_ITEM(key, 0), PyTuple_GET_ITEM(key, 1),
                                                         sum->count, PyTuple_GET_ITEM(key, 2) == Py_True,
                                                         sum->elapsed, 0});
    }
    Py_XDECREF(early);
    return outcome;
}

static PyObject *scope_for(PyObject *context)
{
    Frame *outer = fm_frame_current();
    bool is_inner = fm_frame_caller(outer) && fm_endpoint_is_open(outer->endpoint);
    Py_XDECREF(outer);
    if (is_inner)
        return fm_scope_for_request(context, NULL);
    int64_t now;
    int attached = fm_attached(&now);
    Endpoint *endpoint = attached < 0 ? NULL : fm_endpoint_new(fm_empty);
    if (!endpoint)
        return NULL;
    Attachment *attachment = attached ? fm_here()->attachment : NULL;
    if (attachment && !fm_load(&attachment->segment->core.header->switched_off))
        fm_endpoint_begin(endpoint, attachment, now);
    PyObject *scope = fm_scope_for_request(context, endpoint);
    Py_DECREF(endpoint);
    return scope;
}

static PyObject *arrive(PyObject *module, PyObject *context)
{
    PyObject *scope;
    if (!PyUnicode_CheckExact(context))
        return PyErr_Format(PyExc_TypeError, "expected a context");
    FM_LOCK
    scope = scope_for(context);
    FM_UNLOCK
    return scope;
}

static PyObject *settle(PyObject *module, PyObject *arrival)
{
    int outcome = 0;
    FM_LOCK
    Endpoint *endpoint = fm_scope_endpoint(arrival);
    if (endpoint && endpoint->name == fm_empty)
        fm_endpoint_give_up(endpoint);
    if (endpoint)
        outcome = count_early(endpoint);
    FM_UNLOCK
    return outcome ? NULL : Py_NewRef(Py_None);
}

PyMethodDef fm_arrival_functions[] = {
    {"arrive", arrive, METH_O, NULL},
    {"settle", settle, METH_O, NULL},
    {0},
};
