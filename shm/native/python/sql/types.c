/* Change the classes of drivers that are written in C, so that their objects keep their types. */
#include "python/sql/types.h"

/* With the flag off, an ordinary setattr() updates the type's slots, its subclasses and Python's caches. */
static PyObject *set_on_type(PyObject *module, PyObject *const *args, Py_ssize_t count)
{
    if (count != 3 || !PyType_Check(args[0]))
        return PyErr_Format(PyExc_TypeError, "expected a class, a name and a value");
    PyTypeObject *type = (PyTypeObject *)args[0];
    int failed;
    FM_LOCK
    unsigned long immutable = type->tp_flags & Py_TPFLAGS_IMMUTABLETYPE;
    type->tp_flags &= ~immutable;
    failed = PyObject_SetAttr(args[0], args[1], args[2]);
    type->tp_flags |= immutable;
    FM_UNLOCK
    return failed ? NULL : Py_NewRef(Py_None);
}

PyMethodDef fm_type_functions[] = {
    {"set_on_type", FM_METHOD(set_on_type), METH_FASTCALL, NULL},
    {0},
};
