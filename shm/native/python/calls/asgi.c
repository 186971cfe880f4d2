/* The part of the ASGI middleware that runs for every request, message and header.
 *
 * In Python, the wrapper around `send` alone costs as much as all the rest of the middleware.
 * This one looks at the message and returns the server's own awaitable.
 */
#include "python/calls/asgi.h"
#include "python/calls/beginning.h"
#include "python/calls/ending.h"
#include "python/calls/request.h"
#include "python/support/text.h"

typedef struct {
    PyObject_HEAD
    vectorcallfunc vectorcall;
    Entry *call;
    PyObject *send;
    PyObject *headers; /* from the answer's start until its first bytes */
    /* If the answer is a 500 or there is a standing with a quota, `divert(call, scope, receive, send, status)` gives
     * another send, which does the watching. */
    PyObject *divert, *scope, *receive;
    bool has_body, has_trailers, is_diverted;
} Sender;

enum { TYPE, BODY, MORE_BODY, STATUS, HEADERS, TRAILERS, MORE_TRAILERS, METHOD, PATH, ROOT_PATH, LASTGROUP, STANDING,
       WORDS };
static PyObject *word[WORDS];

/* ---- Messages ---- */

static int note_first_chunk(Sender *self, Py_ssize_t length)
{
    PyObject *headers = self->headers, *hook = fm_here()->hooks.streaming;
    self->headers = NULL;
    PyObject *result = hook ? PyObject_CallFunction(hook, "OnO", self->call, length, headers) : Py_NewRef(Py_None);
    Py_DECREF(headers);
    Py_XDECREF(result);
    return result ? 0 : fm_hook_failed();
}

static bool says(PyObject *message, int flag)
{
    PyObject *value = PyDict_GetItemWithError(message, word[flag]);
    int is_true = value ? PyObject_IsTrue(value) : 0;
    if (is_true < 0)
        PyErr_Clear();
    return is_true;
}

/* The call ends with the answer's last message, and so before any background task. */
static int count_part(Sender *self, Py_ssize_t length, bool has_more)
{
    self->call->sent += length > 0 ? (uint64_t)length : 0;
    if (!has_more && !self->has_trailers)
        return fm_call_end(self->call, FM_CALL_FINISHED);
    return has_more && length > 0 && self->headers ? note_first_chunk(self, length) : 0;
}

static int count_file(Sender *self, PyObject *message, bool has_more)
{
    PyObject *hook = self->has_body ? fm_here()->hooks.file_size : NULL;
    PyObject *size = hook ? PyObject_CallOneArg(hook, message) : PyLong_FromLong(0);
    if (!size && fm_hook_failed())
        return -1;
    Py_ssize_t length = size ? PyLong_AsSsize_t(size) : 0;
    Py_XDECREF(size);
    PyErr_Clear();
    return count_part(self, length, has_more);
}

/* A malformed message is the server's to refuse. Early hints, pushes and the like are no part of the answer. */
static int watch(Sender *self, PyObject *message)
{
    PyObject *kind = PyDict_GetItemWithError(message, word[TYPE]);
    if (fm_is_text(kind, FM_TEXT("http.response.body"))) {
        PyObject *body = PyDict_GetItemWithError(message, word[BODY]);
        Py_ssize_t length = body && body != Py_None && self->has_body ? PyObject_Length(body) : 0;
        PyErr_Clear();
        return count_part(self, length, says(message, MORE_BODY));
    } else if (fm_is_text(kind, FM_TEXT("http.response.start"))) {
        self->has_trailers = says(message, TRAILERS);
        PyObject *headers = PyDict_GetItemWithError(message, word[HEADERS]);
        Py_XSETREF(self->headers, Py_NewRef(headers ? headers : Py_None));
        PyObject *status = PyDict_GetItemWithError(message, word[STATUS]);
        if (status && PyLong_Check(status)) {
            self->call->failed |= PyLong_AsLong(status) >= 500;
            PyErr_Clear();
            Py_XSETREF(self->call->response_code, fm_as_code(status, "status"));
        }
        PyErr_Clear();
        return fm_entry_answers(self->call);
    } else if (fm_is_text(kind, FM_TEXT("http.response.pathsend"))) {
        return count_file(self, message, false);
    } else if (fm_is_text(kind, FM_TEXT("http.response.zerocopysend"))) {
        return count_file(self, message, says(message, MORE_BODY));
    } else if (fm_is_text(kind, FM_TEXT("http.response.trailers")) && !says(message, MORE_TRAILERS)) {
        return fm_call_end(self->call, FM_CALL_FINISHED);
    }
    PyErr_Clear();
    return 0;
}

static int divert_if_need_be(Sender *self, PyObject *message)
{
    PyObject *status = PyDict_GetItemWithError(message, word[STATUS]), *divert = self->divert;
    if (!status || !PyLong_Check(status))
        return PyErr_Occurred() ? -1 : 0;
    int too_large, is_needed = PyLong_AsLongAndOverflow(status, &too_large) == 500 || self->call->balance.seconds
                                   ? 1
                                   : PySequence_Contains(self->scope, word[STANDING]);
    if (is_needed <= 0)
        return is_needed;
    if (!fm_is_text(PyDict_GetItemWithError(message, word[TYPE]), FM_TEXT("http.response.start")))
        return PyErr_Occurred() ? -1 : 0; /* gunicorn's informational answers have a status too */
    PyObject *send = PyObject_CallFunctionObjArgs(divert, self->call, self->scope, self->receive, self->send, status, NULL);
    if (!send)
        return -1;
    Py_SETREF(self->send, send);
    self->is_diverted = true;
    return 0;
}

static PyObject *send_message(PyObject *callable, PyObject *const *args, size_t flags, PyObject *names)
{
    Sender *self = (Sender *)callable;
    int failed = 0;
    if (PyVectorcall_NARGS(flags) == 1 && PyDict_Check(args[0])) {
        if (self->divert && !self->is_diverted && divert_if_need_be(self, args[0]))
            return NULL;
        FM_LOCK
        failed = !self->is_diverted && watch(self, args[0]);
        FM_UNLOCK
    }
    return failed ? NULL : PyObject_Vectorcall(self->send, args, flags, names);
}

static int sender_traverse(Sender *self, visitproc visit, void *arg)
{
    Py_VISIT(self->call);
    Py_VISIT(self->send);
    Py_VISIT(self->headers);
    Py_VISIT(self->divert);
    Py_VISIT(self->scope);
    Py_VISIT(self->receive);
    return 0;
}

static void sender_dealloc(Sender *self)
{
    PyObject_GC_UnTrack(self);
    Py_DECREF(self->call);
    Py_DECREF(self->send);
    Py_XDECREF(self->headers);
    Py_XDECREF(self->divert);
    Py_XDECREF(self->scope);
    Py_XDECREF(self->receive);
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

/* `divert` is NULL, or that function with the scope and `receive`. */
static PyObject *new_sender(Entry *call, PyObject *send, bool has_body, PyObject *const *divert)
{
    Sender *self = PyObject_GC_New(Sender, &fm_sender_type);
    if (self) {
        self->vectorcall = send_message;
        self->call = (Entry *)Py_NewRef(call);
        self->send = Py_NewRef(send);
        self->headers = NULL;
        self->divert = divert ? Py_NewRef(divert[0]) : NULL;
        self->scope = divert ? Py_NewRef(divert[1]) : NULL;
        self->receive = divert ? Py_NewRef(divert[2]) : NULL;
        self->has_body = has_body;
        self->has_trailers = self->is_diverted = false;
        PyObject_GC_Track(self);
    }
    return (PyObject *)self;
}

static PyObject *watch_send(PyObject *module, PyObject *const *args, Py_ssize_t count)
{
    if ((count != 3 && count != 6) || !Py_IS_TYPE(args[0], &fm_entry_type))
        return PyErr_Format(PyExc_TypeError, "expected an entry, a send callable and a flag");
    return new_sender((Entry *)args[0], args[1], args[2] == Py_True, count == 6 ? args + 3 : NULL);
}

/* ---- Headers ---- */

/* Gives each name's first value, borrowed. Any other iterable than a list or a tuple could be used up by looking. */
FM_ALWAYS_INLINE void find_headers(PyObject *headers, const struct fm_text *names, PyObject **values, int count)
{
    bool is_sequence = headers && (PyList_Check(headers) || PyTuple_Check(headers));
    for (Py_ssize_t i = 0; is_sequence && i < PySequence_Fast_GET_SIZE(headers); i++) {
        PyObject *pair = PySequence_Fast_GET_ITEM(headers, i);
        if (!(PyTuple_Check(pair) || PyList_Check(pair)) || PySequence_Fast_GET_SIZE(pair) != 2)
            continue;
        PyObject *name = PySequence_Fast_GET_ITEM(pair, 0);
        for (int which = 0; PyBytes_Check(name) && which < count; which++)
            if (fm_same_text(fm_text_in(name), names[which]) && !values[which])
                values[which] = PySequence_Fast_GET_ITEM(pair, 1);
    }
}

static PyObject *find_header(PyObject *module, PyObject *const *args, Py_ssize_t count)
{
    if (count != 2 || !PyBytes_Check(args[1]))
        return PyErr_Format(PyExc_TypeError, "expected headers and a name");
    PyObject *value = NULL;
    find_headers(args[0], (struct fm_text[]){fm_text_in(args[1])}, &value, 1);
    return Py_NewRef(value ? value : Py_None);
}

/* ---- The usual request ---- */

/* The fields of routes.py's `Shortcut`. */
enum { ROUTES, LENGTH, MATCHERS, UNUSUAL_KEYS, SHORTCUT_FIELDS };

static PyObject *matched(PyObject *matcher, PyObject *path)
{
    PyObject *match = PyObject_CallOneArg(PyTuple_GET_ITEM(matcher, 0), path);
    PyObject *group = match && match != Py_None ? PyObject_GetAttr(match, word[LASTGROUP]) : NULL;
    PyObject *target = group ? fm_item(PyTuple_GET_ITEM(matcher, 1), group) : NULL;
    Py_XDECREF(group);
    Py_XDECREF(match);
    if (target && !PyUnicode_CheckExact(target))
        Py_CLEAR(target);
    return target;
}

static PyObject *usual_route(PyObject *module, PyObject *const *args, Py_ssize_t count)
{
    if (count != 2 || !PyTuple_Check(args[1]) || PyTuple_GET_SIZE(args[1]) != SHORTCUT_FIELDS ||
        !PyTuple_Check(PyTuple_GET_ITEM(args[1], UNUSUAL_KEYS)))
        return PyErr_Format(PyExc_TypeError, "expected a scope and a shortcut");
    PyObject *scope = args[0], **shortcut = &PyTuple_GET_ITEM(args[1], 0), *root, *method, *path, *route = NULL;
    if (PyDict_CheckExact(scope) && PyList_CheckExact(shortcut[ROUTES]) &&
        PyList_GET_SIZE(shortcut[ROUTES]) == PyLong_AsSsize_t(shortcut[LENGTH]) &&
        fm_is_text(PyDict_GetItemWithError(scope, word[TYPE]), FM_TEXT("http")) &&
        !fm_has_any(scope, shortcut[UNUSUAL_KEYS]) &&
        (!(root = PyDict_GetItemWithError(scope, word[ROOT_PATH])) || fm_is_text(root, FM_TEXT(""))) &&
        (method = PyDict_GetItemWithError(scope, word[METHOD])) && (path = fm_item(scope, word[PATH]))) {
        PyObject *matcher = fm_item(shortcut[MATCHERS], method);
        if (matcher && PyTuple_Check(matcher) && PyTuple_GET_SIZE(matcher) == 2)
            route = matched(matcher, path);
        Py_XDECREF(matcher);
        Py_DECREF(path);
    }
    return route || PyErr_Occurred() ? route : Py_NewRef(Py_None);
}

/* The fields of asgi.py's `_Usual`. */
enum { CONTEXT, METHODS, OTHER_METHOD, NOTE_QUEUE, DIVERT, USUAL_FIELDS };
enum { QUEUE, TRACEPARENT, CONTENT_LENGTH, WANTED };

/* Whether the call has begun, and needs no more than a Sender. */
static bool is_plain(Entry *call, PyObject *scope, PyObject *method, PyObject *length)
{
    bool plain;
    FM_LOCK
    plain = call->binding && !fm_is_detailed(call->binding->attachment);
    FM_UNLOCK
    return plain && !length && fm_is_text(method, FM_TEXT("GET")) && PyDict_CheckExact(scope);
}

static PyObject *begin_asgi(PyObject *module, PyObject *const *args, Py_ssize_t count)
{
    if (count != 6 || !PyTuple_Check(args[5]) || PyTuple_GET_SIZE(args[5]) != USUAL_FIELDS ||
        !PyUnicode_CheckExact(PyTuple_GET_ITEM(args[5], CONTEXT)))
        return PyErr_Format(PyExc_TypeError, "expected a scope, receive, send, a resource, an origin and the rest");
    static const struct fm_text names[WANTED] = {{"x-request-start", 15}, {"traceparent", 11}, {"content-length", 14}};
    PyObject *scope = args[0], **usual = &PyTuple_GET_ITEM(args[5], 0), *values[WANTED] = {0}, *pair = NULL;
    PyObject *method = PyObject_GetItem(scope, word[METHOD]);
    PyObject *headers = method ? fm_item(scope, word[HEADERS]) : NULL;
    find_headers(headers, names, values, WANTED);
    PyObject *traceparent = Py_XNewRef(values[TRACEPARENT]);
    if (values[QUEUE])
        Py_XDECREF(PyObject_CallOneArg(usual[NOTE_QUEUE], values[QUEUE]));
    PyObject *code = PyErr_Occurred() ? NULL : fm_item(usual[METHODS], method);
    Entry *call = code || !PyErr_Occurred() ? fm_begin_request(usual[CONTEXT], args[3], args[4],
                                                               code ? code : usual[OTHER_METHOD], true, NULL, scope)
                                            : NULL;
    if (call && !(traceparent && fm_entry_follow(call, traceparent))) {
        PyObject *sender = is_plain(call, scope, method, values[CONTENT_LENGTH])
                               ? new_sender(call, args[2], true, (PyObject *[]){usual[DIVERT], scope, args[1]})
                               : Py_NewRef(Py_None);
        pair = sender && !PyErr_Occurred() ? PyTuple_Pack(2, call, sender) : NULL;
        Py_XDECREF(sender);
    }
    Py_XDECREF(call);
    Py_XDECREF(code);
    Py_XDECREF(traceparent);
    Py_XDECREF(headers);
    Py_XDECREF(method);
    return pair;
}

PyMethodDef fm_asgi_functions[] = {
    {"watch_send", FM_METHOD(watch_send), METH_FASTCALL, NULL},
    {"usual_route", FM_METHOD(usual_route), METH_FASTCALL, NULL},
    {"begin_asgi", FM_METHOD(begin_asgi), METH_FASTCALL, NULL},
    {"find_header", FM_METHOD(find_header), METH_FASTCALL, NULL},
    {0},
};

int fm_asgi_init(void)
{
    const char *spellings[WORDS] = {"type", "body", "more_body", "status", "headers", "trailers", "more_trailers",
                                    "method", "path", "root_path", "lastgroup", "forkmeter.standing"};
    return fm_intern_words(spellings, word, WORDS);
}
