/* The one atomic that Python needs to write to a segment whose layout the core does not know. */
#include "python/support/atomic.h"
#include "core/segment/guard.h"

static uint64_t swap(void *word, Py_ssize_t width, uint64_t expected, uint64_t next)
{
    if (width == sizeof expected) {
        fm_cas((_Atomic uint64_t *)word, &expected, next);
        return expected;
    }
    uint32_t found = (uint32_t)expected;
    fm_cas((_Atomic uint32_t *)word, &found, (uint32_t)next);
    return found;
}

static PyObject *compare_and_swap(PyObject *module, PyObject *args)
{
    Py_buffer view;
    Py_ssize_t offset, width;
    unsigned long long expected, next;
    if (!PyArg_ParseTuple(args, "w*nnKK", &view, &offset, &width, &expected, &next))
        return NULL;
    PyObject *found = NULL;
    if ((width != 4 && width != 8) || offset < 0 || offset > view.len - width ||
        ((uintptr_t)view.buf + (size_t)offset) % (size_t)width) {
        PyErr_Format(PyExc_ValueError, "the buffer has no aligned word of %zd bytes at %zd", width, offset);
    } else if (!fm_guard(view.buf, (size_t)view.len)) {
        errno = EMFILE;
        PyErr_SetFromErrno(PyExc_OSError);
    } else {
        uint64_t word = swap((char *)view.buf + offset, width, expected, next);
        fm_unguard(view.buf);
        found = PyLong_FromUnsignedLongLong(word);
    }
    PyBuffer_Release(&view);
    return found;
}

PyMethodDef fm_atomic_functions[] = {
    {"compare_and_swap", compare_and_swap, METH_VARARGS, NULL},
    {0},
};
