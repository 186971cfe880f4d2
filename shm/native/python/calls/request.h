/* Looking into a scope or an environ. Those are dicts, unless a server or a test has a mapping of its own. */
#pragma once

#include "python/support/text.h"

static inline bool fm_is_text(PyObject *value, struct fm_text text)
{
    return value && PyUnicode_Check(value) && PyUnicode_IS_ASCII(value) &&
           (size_t)PyUnicode_GET_LENGTH(value) == text.length &&
           !memcmp(PyUnicode_DATA(value), text.bytes, text.length);
}

/* A new reference; NULL without an error if there is none. */
static inline PyObject *fm_item(PyObject *mapping, PyObject *key)
{
    if (PyDict_CheckExact(mapping))
        return Py_XNewRef(PyDict_GetItemWithError(mapping, key));
    PyObject *value = PyObject_CallMethod(mapping, "get", "(O)", key);
    if (value == Py_None)
        Py_CLEAR(value);
    return value;
}

/* Whether it has any of a tuple's keys, or -1. */
static inline int fm_has_any(PyObject *mapping, PyObject *keys)
{
    int found = 0;
    for (Py_ssize_t i = 0; !found && i < PyTuple_GET_SIZE(keys); i++) {
        PyObject *key = PyTuple_GET_ITEM(keys, i);
        found = PyDict_CheckExact(mapping) ? PyDict_Contains(mapping, key) : PySequence_Contains(mapping, key);
    }
    return found;
}
