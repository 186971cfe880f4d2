/* The arguments of entry() and of an Entry's methods. */
#pragma once

#include "python/support/text.h"

#define FM_NO_DECORATOR "entry() is not a decorator; use @forkmeter.metered or @forkmeter.metered(\"name\")"

enum { RESOURCE, ORIGIN, REQUEST_CODE, INBOUND, COUNT, ARGS, DETACHED, QUOTA_KEY, RECEIVED, SENT, KEYWORDS };
extern PyObject *fm_keywords[KEYWORDS];
int fm_arguments_init(void);

struct signature {
    const char *name;
    int first, last, positional;
};

static inline int keyword_index(struct signature signature, PyObject *name)
{
    for (int i = signature.first; i <= signature.last; i++)
        if (name == fm_keywords[i])
            return i;
    for (int i = signature.first; i <= signature.last; i++)
        if (!PyUnicode_Compare(name, fm_keywords[i]))
            return i;
    return -1;
}

FM_ALWAYS_INLINE bool unpack(struct signature signature, PyObject *const *args, Py_ssize_t count,
                             PyObject *names, PyObject *given[KEYWORDS])
{
    if (count > signature.positional)
        return PyErr_Format(PyExc_TypeError, "%s() takes at most %d positional arguments; name the others",
                            signature.name, signature.positional);
    for (Py_ssize_t i = 0; i < count; i++)
        given[signature.first + i] = args[i];
    for (Py_ssize_t i = 0; names && i < PyTuple_GET_SIZE(names); i++) {
        PyObject *name = PyTuple_GET_ITEM(names, i);
        int index = keyword_index(signature, name);
        if (index < 0 || given[index])
            return PyErr_Format(PyExc_TypeError, "%s() got %s argument %R", signature.name,
                                index < 0 ? "an unexpected keyword" : "multiple values for", name);
        given[index] = args[count + i];
    }
    return true;
}

static inline bool read_amount(PyObject *value, const char *what, long long limit, uint64_t *amount)
{
    if (!value)
        return true;
    if (!PyIndex_Check(value))
        return PyErr_Format(PyExc_TypeError, "%s must be an int, not %.80s", what, Py_TYPE(value)->tp_name);
    int too_large;
    long long number = PyLong_AsLongLongAndOverflow(value, &too_large);
    if (number < 0 || number > limit)
        return PyErr_Occurred() ? NULL : PyErr_Format(PyExc_ValueError, "%s must be from 0 to %lld", what, limit);
    *amount = (uint64_t)number;
    return true;
}

static inline int read_flag(PyObject *value)
{
    return !value || value == Py_False ? 0 : value == Py_True ? 1 : PyObject_IsTrue(value);
}

static inline PyObject *read_name(PyObject *value, const char *what)
{
    return PyUnicode_CheckExact(value) ? Py_NewRef(value) : fm_as_name(value, what);
}

static inline bool can_be_decorated(PyObject *value)
{
    return !PyUnicode_Check(value) && (PyCallable_Check(value) || Py_TYPE(value)->tp_descr_get);
}

static inline PyObject *read_resource(PyObject *value)
{
    if (fm_unlikely(!PyUnicode_CheckExact(value)) && can_be_decorated(value))
        return PyErr_Format(PyExc_TypeError, "resource must be a str, not %.80s: " FM_NO_DECORATOR,
                            Py_TYPE(value)->tp_name);
    return read_name(value, "resource");
}
