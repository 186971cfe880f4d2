#include "python/sql/fetch.h"
#include "python/calls/breakdown.h"
#include "python/calls/frame.h"

int fm_fetch_add(PyObject *resource, int64_t began, int64_t now)
{
    int outcome = 0;
    if (!resource)
        return PyErr_Clear(), 0;
    FM_LOCK
    Frame *frame = fm_frame_current();
    PyObject *caller = fm_frame_caller(frame);
    if (caller && frame->endpoint) {
        fm_endpoint_note(frame->endpoint, 1, began);
        fm_endpoint_note(frame->endpoint, -1, now);
    }
    if (caller)
        outcome = fm_breakdown_add(frame->endpoint,
                                   &(struct fm_finished){caller, resource, .elapsed = now - began}, now);
    Py_XDECREF(frame);
    FM_UNLOCK
    Py_DECREF(resource);
    return outcome;
}

static PyObject *fetch_clock(PyObject *module, PyObject *unused) { return PyLong_FromLongLong(fm_fetch_clock()); }

static PyObject *add_fetch(PyObject *module, PyObject *const *args, Py_ssize_t count)
{
    if (count != 2 || !PyUnicode_CheckExact(args[0]))
        return PyErr_Format(PyExc_TypeError, "expected a resource and a time");
    int64_t began = PyLong_AsLongLong(args[1]), now = fm_fetch_clock();
    if (PyErr_Occurred() || (fm_fetch_counts(began, now) && fm_fetch_add(Py_NewRef(args[0]), began, now)))
        return NULL;
    Py_RETURN_NONE;
}

PyMethodDef fm_fetch_functions[] = {
    {"fetch_clock", fetch_clock, METH_NOARGS, NULL},
    {"add_fetch", FM_METHOD(add_fetch), METH_FASTCALL, NULL},
    {0},
};
