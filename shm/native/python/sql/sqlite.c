/* A query of SQLite can take a microsecond, and a wrapper in Python would take as long again. It would also be a
 * frame on the stack, to which sqlite3's warnings would point in place of the app's line.
 */
#include "python/sql/sqlite.h"
#include "python/calls/ending.h"
#include "python/sql/fetch.h"

enum { CONNECTION, IN_TRANSACTION, ERROR_NAME, EXIT_WITH, REQUEST_CODE, DETACHED, COMMIT, ROLLBACK, UNNAMED, WORDS };
static PyObject *word[WORDS], *keywords;

/* ---- Connections ---- */

/* From a connection's address to its resource, or to None if it is not metered. A connection takes neither an
 * attribute nor a weak reference, so its class's deallocator is what takes it out again. */
static PyObject *resources;
static destructor original_dealloc;

static void connection_dealloc(PyObject *connection)
{
    PyObject *type, *value, *trace;
    PyErr_Fetch(&type, &value, &trace);
    PyObject *address = PyLong_FromVoidPtr(connection);
    FM_LOCK
    if (address)
        PyDict_DelItem(resources, address);
    FM_UNLOCK
    Py_XDECREF(address);
    PyErr_Restore(type, value, trace); /* which drops a KeyError */
    original_dealloc(connection);
}

static PyObject *name_connection(PyObject *module, PyObject *const *args, Py_ssize_t count)
{
    if (count != 3 || !PyType_Check(args[0]) || !PyObject_TypeCheck(args[1], (PyTypeObject *)args[0]))
        return PyErr_Format(PyExc_TypeError, "expected sqlite3.Connection, one of its objects, and a resource");
    PyTypeObject *type = (PyTypeObject *)args[0];
    PyObject *address = PyLong_FromVoidPtr(args[1]);
    int failed;
    FM_LOCK
    if (!original_dealloc)
        original_dealloc = type->tp_dealloc;
    if (type->tp_dealloc == original_dealloc) /* each interpreter has a class of its own */
        type->tp_dealloc = connection_dealloc;
    failed = !address || (type->tp_dealloc == connection_dealloc && PyDict_SetItem(resources, address, args[2]));
    FM_UNLOCK
    Py_XDECREF(address);
    return failed ? NULL : Py_NewRef(Py_None);
}

/* A new reference; NULL, perhaps with an error, if it is not metered. One that was opened before metering began
 * has the system's name alone. */
static PyObject *resource_of(PyObject *connection)
{
    PyObject *address = PyLong_FromVoidPtr(connection), *resource;
    if (!address)
        return NULL;
    FM_LOCK
    resource = PyDict_GetItemWithError(resources, address);
    resource = resource == Py_None ? NULL : Py_NewRef(resource ? resource : word[UNNAMED]);
    FM_UNLOCK
    Py_DECREF(address);
    return resource;
}

static PyObject *resource_of_cursor(PyObject *cursor)
{
    PyObject *connection = PyObject_GetAttr(cursor, word[CONNECTION]);
    PyObject *resource = connection ? resource_of(connection) : NULL;
    Py_XDECREF(connection);
    return resource;
}

static PyObject *resource_in_transaction(PyObject *connection)
{
    PyObject *answer = PyObject_GetAttr(connection, word[IN_TRANSACTION]);
    bool is_in = answer == Py_True;
    Py_XDECREF(answer);
    return is_in ? resource_of(connection) : NULL;
}

/* ---- Methods ---- */

typedef struct {
    PyObject_HEAD
    vectorcallfunc vectorcall;
    PyObject *original, *dict;
    PyObject *helper; /* entry(), or what names a new connection */
} Method;

static void end_in_failure(PyObject *call)
{
    PyObject *type, *error, *trace;
    PyErr_Fetch(&type, &error, &trace);
    PyErr_NormalizeException(&type, &error, &trace);
    PyObject *code = PyObject_GetAttr(error, word[ERROR_NAME]); /* from Python 3.11 on */
    PyErr_Clear();
    bool has_code = code && PyUnicode_Check(code);
    Py_XDECREF(PyObject_CallMethodObjArgs(call, word[EXIT_WITH], error, has_code ? code : NULL, NULL));
    Py_XDECREF(code);
    PyErr_Restore(type, error, trace);
}

/* Takes the reference to the resource. Without one, whatever is wrong is for the original to say. */
static PyObject *count_call(Method *self, PyObject *resource, PyObject *verb, PyObject *const *args, size_t flags,
                            PyObject *names)
{
    if (!resource) {
        PyErr_Clear();
        return PyObject_Vectorcall(self->original, args, flags, names);
    }
    PyObject *call = PyObject_Vectorcall(self->helper, (PyObject *[]){resource, verb, Py_True}, 1, keywords);
    Py_DECREF(resource);
    if (!call)
        return NULL;
    PyObject *result = PyObject_Vectorcall(self->original, args, flags, names);
    if (!result)
        end_in_failure(call);
    else if (Py_IS_TYPE(call, &fm_entry_type) && fm_call_end((Entry *)call, FM_CALL_FINISHED))
        Py_CLEAR(result);
    Py_DECREF(call);
    return result;
}

static PyObject *execute(PyObject *self, PyObject *const *args, size_t flags, PyObject *names)
{
    PyObject *verb = PyVectorcall_NARGS(flags) > 1 ? fm_verb_of(args[1], FM_SQLITE) : Py_None;
    return count_call((Method *)self, verb == Py_None ? NULL : resource_of_cursor(args[0]), verb, args, flags, names);
}

static PyObject *shortcut(PyObject *self, PyObject *const *args, size_t flags, PyObject *names)
{
    PyObject *verb = PyVectorcall_NARGS(flags) > 1 ? fm_verb_of(args[1], FM_SQLITE) : Py_None;
    return count_call((Method *)self, verb == Py_None ? NULL : resource_of(args[0]), verb, args, flags, names);
}

static PyObject *end_transaction(PyObject *self, int verb, PyObject *const *args, size_t flags, PyObject *names)
{
    PyObject *resource = PyVectorcall_NARGS(flags) ? resource_in_transaction(args[0]) : NULL;
    return count_call((Method *)self, resource, word[verb], args, flags, names);
}

static PyObject *commit(PyObject *self, PyObject *const *args, size_t flags, PyObject *names)
{
    return end_transaction(self, COMMIT, args, flags, names);
}

static PyObject *rollback(PyObject *self, PyObject *const *args, size_t flags, PyObject *names)
{
    return end_transaction(self, ROLLBACK, args, flags, names);
}

static PyObject *leave(PyObject *self, PyObject *const *args, size_t flags, PyObject *names)
{
    return end_transaction(self, PyVectorcall_NARGS(flags) > 1 && args[1] != Py_None ? ROLLBACK : COMMIT, args, flags,
                           names);
}

static PyObject *initialize(PyObject *self, PyObject *const *args, size_t flags, PyObject *names)
{
    PyObject *result = PyObject_Vectorcall(((Method *)self)->original, args, flags, names);
    if (result)
        Py_SETREF(result, PyObject_Vectorcall(((Method *)self)->helper, args, flags, names));
    return result;
}

/* SQLite finds only the first row in `execute`. The result passes through, as does an error. */
static inline PyObject *fetched(PyObject *cursor, int64_t began, PyObject *result)
{
    int64_t now = fm_fetch_clock();
    if (fm_unlikely(fm_fetch_counts(began, now))) {
        PyObject *type, *error, *trace;
        PyErr_Fetch(&type, &error, &trace);
        if (fm_fetch_add(resource_of_cursor(cursor), began, now))
            Py_CLEAR(result);
        if (type)
            PyErr_Restore(type, error, trace);
    }
    return result;
}

static PyObject *fetch(PyObject *self, PyObject *const *args, size_t flags, PyObject *names)
{
    int64_t began = fm_fetch_clock();
    PyObject *result = PyObject_Vectorcall(((Method *)self)->original, args, flags, names);
    return PyVectorcall_NARGS(flags) ? fetched(args[0], began, result) : result;
}

static iternextfunc original_next;

static PyObject *next_row(PyObject *cursor)
{
    int64_t began = fm_fetch_clock();
    return fetched(cursor, began, original_next(cursor));
}

/* A `__next__` of the kind that Python makes for a slot, which it then puts straight into the slot again. */
static PyObject *sqlite_next(PyObject *module, PyObject *original)
{
    PyWrapperDescrObject *slot = Py_IS_TYPE(original, &PyWrapperDescr_Type) ? (PyWrapperDescrObject *)original : NULL;
    if (!slot || strcmp(slot->d_base->name, "__next__") || (original_next && slot->d_wrapped != (void *)original_next))
        return PyErr_Format(PyExc_TypeError, "expected sqlite3.Cursor.__next__");
    original_next = (iternextfunc)slot->d_wrapped;
    return PyDescr_NewWrapper(PyDescr_TYPE(slot), slot->d_base, (void *)next_row);
}

static const struct {
    const char *name;
    vectorcallfunc function;
} replacements[] = {
    {"cursor", execute}, {"shortcut", shortcut}, {"fetch", fetch},
    {"commit", commit},  {"rollback", rollback}, {"exit", leave}, {"init", initialize},
};

static PyObject *sqlite_method(PyObject *module, PyObject *const *args, Py_ssize_t count)
{
    vectorcallfunc function = NULL;
    for (size_t i = 0; count == 3 && PyUnicode_Check(args[0]) && i < Py_ARRAY_LENGTH(replacements); i++)
        if (!PyUnicode_CompareWithASCIIString(args[0], replacements[i].name))
            function = replacements[i].function;
    if (!function)
        return PyErr_Format(PyExc_TypeError, "expected a kind of method, its helper, and the original");
    Method *self = (Method *)PyType_GenericAlloc(&fm_sqlite_method_type, 0);
    if (self) {
        self->vectorcall = function;
        self->helper = Py_NewRef(args[1]);
        self->original = Py_NewRef(args[2]);
    }
    return (PyObject *)self;
}

static PyObject *method_get(PyObject *self, PyObject *owner, PyObject *type)
{
    return owner && owner != Py_None ? PyMethod_New(self, owner) : Py_NewRef(self);
}

static int method_traverse(Method *self, visitproc visit, void *arg)
{
    Py_VISIT(self->original);
    Py_VISIT(self->helper);
    Py_VISIT(self->dict);
    return 0;
}

static void method_dealloc(Method *self)
{
    PyObject_GC_UnTrack(self);
    Py_XDECREF(self->original);
    Py_XDECREF(self->helper);
    Py_XDECREF(self->dict);
    PyObject_GC_Del(self);
}

PyTypeObject fm_sqlite_method_type = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "forkmeter._native.SqliteMethod",
    .tp_basicsize = sizeof(Method),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_VECTORCALL | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_METHOD_DESCRIPTOR,
    .tp_vectorcall_offset = offsetof(Method, vectorcall),
    .tp_dictoffset = offsetof(Method, dict),
    .tp_getset = (PyGetSetDef[]){{"__dict__", PyObject_GenericGetDict, PyObject_GenericSetDict}, {0}},
    .tp_call = PyVectorcall_Call,
    .tp_descr_get = method_get,
    .tp_traverse = (traverseproc)method_traverse,
    .tp_dealloc = (destructor)method_dealloc,
};

PyMethodDef fm_sqlite_functions[] = {
    {"name_connection", FM_METHOD(name_connection), METH_FASTCALL, NULL},
    {"sqlite_method", FM_METHOD(sqlite_method), METH_FASTCALL, NULL},
    {"sqlite_next", sqlite_next, METH_O, NULL},
    {0},
};

int fm_sqlite_init(void)
{
    const char *spelling[WORDS] = {"connection", "in_transaction", "sqlite_errorname", "_exit_with", "request_code",
                                   "detached",   "COMMIT",         "ROLLBACK",         "sqlite"};
    bool is_ready = !fm_verb_init() && !fm_intern_words(spelling, word, WORDS) && (resources = PyDict_New()) &&
                    (keywords = PyTuple_Pack(2, word[REQUEST_CODE], word[DETACHED]));
    if (is_ready)
        PyObject_GC_UnTrack(keywords); /* it outlives the interpreter that made it */
    return is_ready ? 0 : -1;
}
