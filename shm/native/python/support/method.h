/* Methods that bind without allocating, and methods that are added to a type. */
#pragma once

#include "python/support/python.h"

typedef PyObject *(*fm_fast_function)(PyObject *self, PyObject *const *args, Py_ssize_t count);
#define FM_FAST(function) ((fm_fast_function)(void (*)(void))(function))

extern PyTypeObject fm_method_type;
/* If the garbage collector knows the type, its objects must begin with a Trackable. */
int fm_add_with_methods(PyTypeObject *type, fm_fast_function enter, fm_fast_function exit);
int fm_add_methods(PyTypeObject *type, PyMethodDef *methods);
