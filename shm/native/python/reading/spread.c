#include "python/reading/spread.h"
#include "core/buckets/fine.h"

static bool add_to(PyObject *counts, unsigned number, long long amount)
{
    PyObject *key = PyLong_FromLong(number), *before = key ? PyDict_GetItemWithError(counts, key) : NULL;
    long long sum = amount + (before ? PyLong_AsLongLong(before) : 0);
    PyObject *after = PyErr_Occurred() ? NULL : PyLong_FromLongLong(sum);
    bool is_added = after && !(sum ? PyDict_SetItem(counts, key, after) : before ? PyDict_DelItem(counts, key) : 0);
    Py_XDECREF(after);
    Py_XDECREF(key);
    return is_added;
}

static PyObject *add_spread(PyObject *module, PyObject *args)
{
    PyObject *counts, *given_bounds, *buckets;
    const char *fine;
    Py_ssize_t length;
    int sign = 1;
    if (!PyArg_ParseTuple(args, "O!O!O!y#|i", &PyDict_Type, &counts, &PyTuple_Type, &given_bounds, &PyTuple_Type,
                          &buckets, &fine, &length, &sign))
        return NULL;
    size_t bound_count = (size_t)PyTuple_GET_SIZE(given_bounds);
    if (bound_count > FM_MAX_BOUNDS || (size_t)PyTuple_GET_SIZE(buckets) != bound_count + 1)
        return PyErr_Format(PyExc_ValueError, "expected one more bucket than bounds");
    double bounds[FM_MAX_BOUNDS];
    uint64_t coarse[FM_MAX_BOUNDS + 1], below = 0;
    for (size_t i = 0; i <= bound_count; i++) {
        if (i < bound_count)
            bounds[i] = PyFloat_AsDouble(PyTuple_GET_ITEM(given_bounds, i));
        below += coarse[i] = PyLong_AsUnsignedLongLongMask(PyTuple_GET_ITEM(buckets, i)) - below;
    }
    bool is_well = !PyErr_Occurred();
    for (Py_ssize_t at = 0; is_well && at + 8 <= length; at += 8) {
        uint64_t word;
        memcpy(&word, fine + at, sizeof word);
        if (fm_classic_in(fm_key_in(word)) <= bound_count) {
            coarse[fm_classic_in(fm_key_in(word))] -= fm_count_in(word);
            is_well = add_to(counts, fm_number_in(fm_key_in(word)), sign * (long long)fm_count_in(word));
        }
    }
    /* Only damage gives more, and it must not overflow. */
    for (unsigned i = 0; is_well && i <= bound_count; i++)
        if (coarse[i] && coarse[i] < UINT64_C(1) << 53)
            is_well = add_to(counts, fm_fine_middle(bounds, bound_count, i), sign * (long long)coarse[i]);
    return is_well ? Py_NewRef(Py_None) : NULL;
}

PyMethodDef fm_spread_functions[] = {
    {"add_spread", add_spread, METH_VARARGS, NULL},
    {0},
};
