/* Finding a metric's child by its labels' values, without making a tuple of them. */
#pragma once

#include "python/support/python.h"

#define FM_MOST_LABELS 64

/* It starts as zeros, and its owner frees `hints` with PyMem_Free(). */
struct fm_children {
    struct fm_hint {
        uint32_t hash, after; /* one more than the position in the dict; 0 for none */
    } *hints;
    size_t mask, misses;
};

/* A new reference to `dict[tuple(map(str, values))]`. NULL without an error if there is none. */
PyObject *fm_child(struct fm_children *children, PyObject *dict, PyObject *const *values, Py_ssize_t count);
