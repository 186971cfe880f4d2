/* A context leads to a mapping, that to a node, and that usually to the value. Copies share the mapping or the node.
 * If each step has no other reference, there is no other way to the value. That holds whatever those objects are, so
 * a Python that stores its variables in another way only makes the answer false.
 */
#include "python/support/context.h"

#ifdef Py_GIL_DISABLED
bool fm_is_only_in_this_context(PyObject *value) { return false; }
#else
static inline int look_into(PyObject *object, visitproc visit, void *value)
{
    PyTypeObject *type = Py_TYPE(object);
    bool is_container = PyType_IS_GC(type) && !type->tp_is_gc;
    return is_container && Py_REFCNT(object) == 1 && type->tp_traverse(object, visit, value);
}

static int is_value(PyObject *object, void *value) { return object == value; }
static int in_node(PyObject *node, void *value) { return look_into(node, is_value, value); }

static int in_mapping(PyObject *mapping, void *value)
{
    return !PyContext_CheckExact(mapping) && look_into(mapping, in_node, value);
}

bool fm_is_only_in_this_context(PyObject *value)
{
    PyObject *context = Py_REFCNT(value) == 2 ? PyThreadState_Get()->context : NULL;
    return context && Py_TYPE(context)->tp_traverse(context, in_mapping, value);
}
#endif
