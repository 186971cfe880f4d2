/* Methods that bind without allocating.
 *
 * A `with` statement binds __enter__ and __exit__ afresh each time. For ordinary C methods
 * that makes two objects known to the garbage collector, a fifth of a whole call's cost.
 */
#include "python/support/method.h"

typedef struct {
    Trackable head; /* tracked if `self` is */
    vectorcallfunc vectorcall;
    fm_fast_function function;
    PyTypeObject *owner;
    PyObject *self; /* NULL in the type's dictionary */
} Method;

static struct fm_pool pool;

static PyObject *call(PyObject *callable, PyObject *const *args, size_t flags, PyObject *names)
{
    Method *method = (Method *)callable;
    Py_ssize_t count = PyVectorcall_NARGS(flags);
    if (!names && method->self)
        return method->function(method->self, args, count);
    if (!names && count && Py_IS_TYPE(args[0], method->owner))
        return method->function(args[0], args + 1, count - 1);
    return PyErr_Format(PyExc_TypeError, "this method needs a %s, and takes no keywords", method->owner->tp_name);
}

static inline PyObject *method_new(fm_fast_function function, PyTypeObject *owner, PyObject *self)
{
    Method *method = fm_pool_take(&pool, &fm_method_type);
    if (method) {
        method->vectorcall = call;
        method->function = function;
        method->owner = owner;
        method->self = Py_XNewRef(self);
        method->head.is_tracked = false;
        if (self && PyType_IS_GC(owner) && fm_unlikely(((Trackable *)self)->is_tracked))
            fm_track(&method->head);
    }
    return (PyObject *)method;
}

static PyObject *bind(Method *method, PyObject *self, PyObject *type)
{
    if (method->self || !self || !Py_IS_TYPE(self, method->owner))
        return Py_NewRef(method);
    return method_new(method->function, method->owner, self);
}

static int method_traverse(Method *method, visitproc visit, void *arg)
{
    Py_VISIT(method->self);
    return 0;
}

static void method_dealloc(Method *method)
{
    PyObject *self = method->self;
    if (fm_unlikely(method->head.is_tracked))
        PyObject_GC_UnTrack(method);
    fm_pool_give(&pool, method);
    Py_XDECREF(self);
}

PyTypeObject fm_method_type = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "forkmeter._native.Method",
    .tp_basicsize = sizeof(Method),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_VECTORCALL | Py_TPFLAGS_HAVE_GC,
    .tp_vectorcall_offset = offsetof(Method, vectorcall),
    .tp_call = PyVectorcall_Call,
    .tp_descr_get = (descrgetfunc)bind,
    .tp_traverse = (traverseproc)method_traverse,
    .tp_dealloc = (destructor)method_dealloc,
};

int fm_add_with_methods(PyTypeObject *type, fm_fast_function enter, fm_fast_function exit)
{
    PyObject *enter_method = method_new(enter, type, NULL), *exit_method = method_new(exit, type, NULL);
    bool added = enter_method && exit_method && !PyDict_SetItemString(type->tp_dict, "__enter__", enter_method) &&
                 !PyDict_SetItemString(type->tp_dict, "__exit__", exit_method);
    Py_XDECREF(enter_method);
    Py_XDECREF(exit_method);
    PyType_Modified(type);
    return added ? 0 : -1;
}

int fm_add_methods(PyTypeObject *type, PyMethodDef *methods)
{
    for (; methods->ml_name && !PyErr_Occurred(); methods++) {
        PyObject *descriptor = PyDescr_NewMethod(type, methods);
        if (descriptor)
            PyDict_SetItemString(type->tp_dict, methods->ml_name, descriptor);
        Py_XDECREF(descriptor);
    }
    PyType_Modified(type);
    return PyErr_Occurred() ? -1 : 0;
}
