/* Python values as stored text. */
#pragma once

#include "python/support/python.h"
#include "core/layout.h"

struct fm_name {
    char bytes[FM_NAME_BYTES];
    size_t length;
};

/* New references to an exact str, and to an exact str or int. `what` names the argument. */
PyObject *fm_as_name(PyObject *value, const char *what);
PyObject *fm_as_code(PyObject *value, const char *what);
/* Valid UTF-8 of at most `limit` bytes, from what the two above return. */
bool fm_encode(PyObject *value, size_t limit, struct fm_name *name);
PyObject *fm_decode(struct fm_text text);
int fm_intern_words(const char *const *spellings, PyObject **words, int count);

static inline struct fm_text fm_text_of(const struct fm_name *name)
{
    return (struct fm_text){name->bytes, name->length};
}

static inline struct fm_text fm_text_in(PyObject *bytes)
{
    return (struct fm_text){PyBytes_AS_STRING(bytes), (size_t)PyBytes_GET_SIZE(bytes)};
}

/* For tables whose keys are exact strs and ints. No Python code runs in these. */
static inline size_t fm_hash_of_name(PyObject *name)
{
#ifndef Py_GIL_DISABLED
    Py_hash_t cached = ((PyASCIIObject *)name)->hash;
    if (!fm_unlikely(cached == -1))
        return (size_t)cached;
#endif
    return (size_t)PyObject_Hash(name);
}

bool fm_is_equal(PyObject *a, PyObject *b);
static inline bool fm_same(PyObject *a, PyObject *b) { return a == b || fm_is_equal(a, b); }

struct fm_call_key {
    PyObject *context, *resource, *origin, *request_code;
    bool inbound;
};
