/* The part of the ASGI middleware that runs for every message and header.
 *
 * In Python, the wrapper around `send` alone costs as much as all the rest of the middleware.
 * This one looks at the message and returns the server's own awaitable.
 */
#include "python/calls/asgi.h"
#include "python/calls/ending.h"

typedef struct {
    PyObject_HEAD
    vectorcallfunc vectorcall;
    Entry *call;
    PyObject *send;
    PyObject *headers; /* from the answer's start until its first bytes */
    bool has_body;
} Sender;

enum { TYPE, BODY, MORE_BODY, STATUS, HEADERS, WORDS };
static PyObject *word[WORDS];

static bool is_text(PyObject *value, struct fm_text text)
{
    return value && PyUnicode_Check(value) && PyUnicode_IS_ASCII(value) &&
           (size_t)PyUnicode_GET_LENGTH(value) == text.length &&
           !memcmp(PyUnicode_DATA(value), text.bytes, text.length);
}

static int note_first_chunk(Sender *self, Py_ssize_t length)
{
    PyObject *headers = self->headers, *hook = fm_here()->hooks.streaming;
    self->headers = NULL;
    PyObject *result = hook ? PyObject_CallFunction(hook, "OnO", self->call, length, headers) : Py_NewRef(Py_None);
    Py_DECREF(headers);
    Py_XDECREF(result);
    return result ? 0 : fm_hook_failed();
}

/* A malformed message is the server's to refuse. */
static int watch(Sender *self, PyObject *message)
{
    PyObject *kind = PyDict_GetItem(message, word[TYPE]);
    if (is_text(kind, FM_TEXT("http.response.body"))) {
        PyObject *body = PyDict_GetItem(message, word[BODY]);
        Py_ssize_t length = body && body != Py_None && self->has_body ? PyObject_Length(body) : 0;
        self->call->sent += length > 0 ? (uint64_t)length : 0;
        PyErr_Clear();
        PyObject *more = PyDict_GetItem(message, word[MORE_BODY]);
        if (!more || PyObject_IsTrue(more) == 0)
            return fm_call_end(self->call, FM_CALL_FINISHED); /* before any background task */
        PyErr_Clear();
        if (length > 0 && self->headers)
            return note_first_chunk(self, length);
    } else if (is_text(kind, FM_TEXT("http.response.start"))) {
        PyObject *headers = PyDict_GetItem(message, word[HEADERS]);
        Py_XSETREF(self->headers, Py_NewRef(headers ? headers : Py_None));
        PyObject *status = PyDict_GetItem(message, word[STATUS]);
        if (status && PyLong_Check(status)) {
            self->call->failed |= PyLong_AsLong(status) >= 500;
            PyErr_Clear();
            Py_XSETREF(self->call->response_code, fm_as_code(status, "status"));
        }
        PyErr_Clear();
        return fm_entry_answers(self->call);
    }
    PyErr_Clear();
    return 0;
}

static PyObject *send_message(PyObject *callable, PyObject *const *args, size_t flags, PyObject *names)
{
    Sender *self = (Sender *)callable;
    int failed = 0;
    if (PyVectorcall_NARGS(flags) == 1 && PyDict_Check(args[0])) {
        FM_LOCK
        failed = watch(self, args[0]);
        FM_UNLOCK
    }
    return failed ? NULL : PyObject_Vectorcall(self->send, args, flags, names);
}

static int sender_traverse(Sender *self, visitproc visit, void *arg)
{
    Py_VISIT(self->call);
    Py_VISIT(self->send);
    Py_VISIT(self->headers);
    return 0;
}

static void sender_dealloc(Sender *self)
{
    PyObject_GC_UnTrack(self);
    Py_DECREF(self->call);
    Py_DECREF(self->send);
    Py_XDECREF(self->headers);
    PyObject_GC_Del(self);
}

PyTypeObject fm_sender_type = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "forkmeter._native.Sender",
    .tp_basicsize = sizeof(Sender),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_VECTORCALL | Py_TPFLAGS_HAVE_GC,
    .tp_vectorcall_offset = offsetof(Sender, vectorcall),
    .tp_call = PyVectorcall_Call,
    .tp_traverse = (traverseproc)sender_traverse,
    .tp_dealloc = (destructor)sender_dealloc,
};

static PyObject *watch_send(PyObject *module, PyObject *const *args, Py_ssize_t count)
{
    if (count != 3 || !Py_IS_TYPE(args[0], &fm_entry_type))
        return PyErr_Format(PyExc_TypeError, "expected an entry, a send callable and a flag");
    Sender *self = PyObject_GC_New(Sender, &fm_sender_type);
    if (self) {
        self->vectorcall = send_message;
        self->call = (Entry *)Py_NewRef(args[0]);
        self->send = Py_NewRef(args[1]);
        self->headers = NULL;
        self->has_body = args[2] == Py_True;
        PyObject_GC_Track(self);
    }
    return (PyObject *)self;
}

static PyObject *find_header(PyObject *module, PyObject *const *args, Py_ssize_t count)
{
    if (count != 2 || !PyBytes_Check(args[1]))
        return PyErr_Format(PyExc_TypeError, "expected headers and a name");
    /* Any other iterable could be used up by looking at it. */
    PyObject *headers = args[0];
    bool is_sequence = PyList_Check(headers) || PyTuple_Check(headers);
    for (Py_ssize_t i = 0; is_sequence && i < PySequence_Fast_GET_SIZE(headers); i++) {
        PyObject *pair = PySequence_Fast_GET_ITEM(headers, i);
        if (!(PyTuple_Check(pair) || PyList_Check(pair)) || PySequence_Fast_GET_SIZE(pair) != 2)
            continue;
        PyObject *name = PySequence_Fast_GET_ITEM(pair, 0);
        if (PyBytes_Check(name) && PyBytes_GET_SIZE(name) == PyBytes_GET_SIZE(args[1]) &&
            !memcmp(PyBytes_AS_STRING(name), PyBytes_AS_STRING(args[1]), (size_t)PyBytes_GET_SIZE(name)))
            return Py_NewRef(PySequence_Fast_GET_ITEM(pair, 1));
    }
    Py_RETURN_NONE;
}

PyMethodDef fm_asgi_functions[] = {
    {"watch_send", FM_METHOD(watch_send), METH_FASTCALL, NULL},
    {"find_header", FM_METHOD(find_header), METH_FASTCALL, NULL},
    {0},
};

int fm_asgi_init(void)
{
    return fm_intern_words((const char *[]){"type", "body", "more_body", "status", "headers"}, word, WORDS);
}
