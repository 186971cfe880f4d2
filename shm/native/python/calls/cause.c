/* Sort exceptions without running Python code, which could not start after a RecursionError. */
#include "python/calls/cause.h"
#include "python/support/interpreter.h"

#include <string.h>

#define DEEPEST_GROUP 64

/* Known by name, since none of these libraries may be imported on the app's behalf. anyio raises its backend's. */
static const struct {
    const char *module, *name;
} cancellations[] = {
    {"asyncio.exceptions", "CancelledError"},
    {"concurrent.futures._base", "CancelledError"},
    {"trio", "Cancelled"},
    {"greenlet", "GreenletExit"},
    {"dramatiq.middleware.shutdown", "Shutdown"},
};

/* Whether the class or a base has that name, in that module if one is given. */
static bool descends_from(PyTypeObject *type, const char *module, const char *name)
{
    for (Py_ssize_t i = 0; type->tp_mro && i < PyTuple_GET_SIZE(type->tp_mro); i++) {
        PyTypeObject *base = (PyTypeObject *)PyTuple_GET_ITEM(type->tp_mro, i);
        if (base->tp_name[0] != name[0] || strcmp(base->tp_name, name))
            continue;
        PyObject *home = module && base->tp_dict ? PyDict_GetItemString(base->tp_dict, "__module__") : NULL;
        if (!module || (home && PyUnicode_Check(home) && !PyUnicode_CompareWithASCIIString(home, module)))
            return true;
    }
    return false;
}

static bool is_failing_exit(PyObject *exception)
{
    if (!PyObject_TypeCheck(exception, (PyTypeObject *)PyExc_SystemExit))
        return false;
    PyObject *status = ((PySystemExitObject *)exception)->code;
    int too_large;
    return status && status != Py_None && !(PyLong_Check(status) && !PyLong_AsLongAndOverflow(status, &too_large));
}

static enum fm_cause cause_at(int depth, PyObject *type, PyObject *exception);

static enum fm_cause gravest_in(int depth, PyObject *group)
{
    PyObject *members = depth < DEEPEST_GROUP ? PyObject_GetAttrString(group, "exceptions") : NULL;
    bool is_readable = members && PyTuple_Check(members);
    enum fm_cause gravest = is_readable ? FM_CAUSE_HARMLESS : FM_CAUSE_FAILURE;
    PyErr_Clear();
    for (Py_ssize_t i = 0; is_readable && i < PyTuple_GET_SIZE(members); i++) {
        PyObject *member = PyTuple_GET_ITEM(members, i);
        enum fm_cause cause = cause_at(depth + 1, (PyObject *)Py_TYPE(member), member);
        gravest = cause > gravest ? cause : gravest;
    }
    Py_XDECREF(members);
    return gravest;
}

static enum fm_cause cause_at(int depth, PyObject *type, PyObject *exception)
{
    if (!PyExceptionClass_Check(type))
        return FM_CAUSE_HARMLESS;
    if (PyErr_GivenExceptionMatches(type, PyExc_SystemExit))
        return is_failing_exit(exception) ? FM_CAUSE_DEATH : FM_CAUSE_HARMLESS;
    if (PyErr_GivenExceptionMatches(type, fm_here()->blocked_error) ||
        PyErr_GivenExceptionMatches(type, PyExc_GeneratorExit) ||
        PyErr_GivenExceptionMatches(type, PyExc_KeyboardInterrupt))
        return FM_CAUSE_HARMLESS;
    for (size_t i = 0; i < sizeof cancellations / sizeof *cancellations; i++)
        if (descends_from((PyTypeObject *)type, cancellations[i].module, cancellations[i].name))
            return FM_CAUSE_CANCEL;
    /* The built-in class, or its backport to Python 3.10. */
    bool is_group = descends_from((PyTypeObject *)type, NULL, "BaseExceptionGroup");
    return is_group ? gravest_in(depth, exception) : FM_CAUSE_FAILURE;
}

enum fm_cause fm_cause_of(PyObject *type, PyObject *exception) { return cause_at(0, type, exception); }
