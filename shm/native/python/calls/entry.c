#include "python/calls/entry.h"
#include "python/calls/arguments.h"
#include "python/calls/beginning.h"
#include "python/calls/breakdown.h"
#include "python/calls/ending.h"
#include "python/calls/trace.h"
#include "python/support/method.h"

struct fm_pool fm_entry_pool;

/* ---- Ending ---- */

static inline void entry_finalize(Entry *self)
{
    if (fm_unlikely(self->frame && self->frame->open_in)) {
        PyObject *type, *value, *trace;
        PyErr_Fetch(&type, &value, &trace);
        if (fm_call_end(self, FM_CALL_ABANDONED))
            PyErr_WriteUnraisable(NULL);
        PyErr_Restore(type, value, trace);
    }
}

/* There is nothing to clear: finalizing ends the admission. */
static int entry_traverse(Entry *self, visitproc visit, void *arg)
{
    if (self->admission) {
        Py_VISIT(self->admission->on_exit);
        Py_VISIT(self->admission->args);
    }
    return 0;
}

static void entry_dealloc(Entry *self)
{
    if (fm_unlikely(self->head.is_tracked))
        PyObject_GC_UnTrack(self);
    entry_finalize(self);
    Py_XDECREF(self->frame);
    Py_XDECREF(self->response_code);
    Py_XDECREF(self->parent);
    Py_XDECREF(self->trace);
    /* The mark that it was finalized would stay for the next call. */
    if (fm_unlikely(self->head.is_tracked) && PyObject_GC_IsFinalized((PyObject *)self))
        PyObject_GC_Del(self);
    else
        fm_pool_give(&fm_entry_pool, self);
}

static PyObject *entry_leave(Entry *self, PyObject *const *args, Py_ssize_t count)
{
    if (count != 3)
        return PyErr_Format(PyExc_TypeError, "__exit__() takes 3 arguments");
    int outcome = fm_unlikely(args[0] != Py_None) ? fm_call_end_by(self, args[0], args[1], NULL)
                                                  : fm_call_end(self, FM_CALL_FINISHED);
    return outcome ? NULL : Py_NewRef(Py_None);
}

static PyObject *entry_exit_with(Entry *self, PyObject *const *args, Py_ssize_t count)
{
    if (count < 1 || count > 2 || !PyExceptionInstance_Check(args[0]))
        return PyErr_Format(PyExc_TypeError, "expected an exception, and perhaps a response code");
    PyObject *code = NULL;
    if (count == 2 && args[1] != Py_None && !(code = fm_as_code(args[1], "response_code")))
        return NULL;
    int outcome = fm_call_end_by(self, (PyObject *)Py_TYPE(args[0]), args[0], code);
    Py_XDECREF(code);
    return outcome ? NULL : Py_NewRef(Py_None);
}

static PyObject *entry_exit(Entry *self, PyObject *unused)
{
    return fm_call_end(self, FM_CALL_FINISHED) ? NULL : Py_NewRef(Py_None);
}

/* Reached by @forkmeter.entry("name"), which has begun a call by now. */
static PyObject *entry_call(Entry *self, PyObject *args, PyObject *keywords)
{
    if (PyTuple_GET_SIZE(args) == 1 && can_be_decorated(PyTuple_GET_ITEM(args, 0)) &&
        fm_call_end(self, FM_CALL_WITHDRAWN))
        return NULL;
    return PyErr_Format(PyExc_TypeError, FM_NO_DECORATOR);
}

/* ---- In between ---- */

static PyObject *entry_enter(Entry *self, PyObject *const *args, Py_ssize_t count) { return Py_NewRef(self); }

static PyObject *entry_fail(Entry *self, PyObject *unused)
{
    self->failed = true;
    Py_RETURN_NONE;
}

static PyObject *entry_add_traffic(Entry *self, PyObject *const *args, Py_ssize_t count, PyObject *names)
{
    PyObject *given[KEYWORDS] = {0};
    uint64_t received = 0, sent = 0;
    if (!unpack((struct signature){"add_traffic", RECEIVED, SENT, 2}, args, count, names, given) ||
        !read_amount(given[RECEIVED], "received", 1LL << 50, &received) ||
        !read_amount(given[SENT], "sent", 1LL << 50, &sent))
        return NULL;
    FM_LOCK
    self->received += received;
    self->sent += sent;
    FM_UNLOCK
    Py_RETURN_NONE;
}

static PyObject *entry_as_parent(Entry *self, PyObject *unused)
{
    return fm_scope_at(self->frame);
}

static PyObject *entry_branch(Entry *self, PyObject *unused) { return fm_branch_new(self->frame); }

int fm_entry_answers(Entry *self)
{
    int outcome = 0;
    if (fm_has_tracer() && self->is_endpoint) {
        FM_LOCK
        outcome = fm_follow_span(&self->trace);
        FM_UNLOCK
    }
    return outcome;
}

int fm_entry_follow(Entry *self, PyObject *header)
{
    PyObject *trace = fm_trace_in_header(header);
    FM_LOCK
    if (trace && !self->trace)
        self->trace = Py_NewRef(trace);
    if (trace && self->is_endpoint)
        Py_XSETREF(self->frame->endpoint->trace, Py_NewRef(trace));
    FM_UNLOCK
    Py_XDECREF(trace);
    return PyErr_Occurred() ? -1 : 0;
}

static PyObject *entry_follow(Entry *self, PyObject *header)
{
    return fm_entry_follow(self, header) ? NULL : Py_NewRef(Py_None);
}

static PyObject *entry_suspend(Entry *self, PyObject *unused)
{
    PyObject *branch = NULL;
    FM_LOCK
    Frame *current = fm_frame_current();
    if (!fm_frame_make_current(self->frame->outer))
        branch = fm_branch_new(current);
    Py_XDECREF(current);
    FM_UNLOCK
    return branch;
}

static PyObject *entry_resume(Entry *self, PyObject *unused)
{
    double seconds;
    FM_LOCK
    seconds = fm_call_resume(self);
    FM_UNLOCK
    return seconds < 0 ? NULL : seconds > 0 ? PyFloat_FromDouble(seconds) : Py_NewRef(Py_False);
}

static PyObject *entry_backdate(Entry *self, PyObject *const *args, Py_ssize_t count)
{
    if (count != 2)
        return PyErr_Format(PyExc_TypeError, "expected a time, and an arrival or None");
    long long started = PyLong_AsLongLong(args[0]);
    int64_t now = self->started;
    FM_LOCK
    if (started > 0 && started < now)
        self->started = started;
    if (started > 0 && self->binding && self->is_endpoint && fm_frame_take_over(self->frame, args[1]))
        fm_breakdown_add_early(self->frame->endpoint, now);
    FM_UNLOCK
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

static PyObject *entry_so_far(Entry *self, PyObject *unused)
{
    struct fm_name name;
    double seconds = 0;
    int outcome = 0;
    FM_LOCK
    if (self->binding) {
        seconds = (double)(fm_now(&self->binding->attachment->segment->core) - self->started) / FM_SECOND;
        outcome = fm_encode(self->binding->key.resource, FM_NAME_BYTES, &name) ? 1 : -1;
    }
    FM_UNLOCK
    if (outcome <= 0)
        return outcome ? NULL : Py_NewRef(Py_None);
    return Py_BuildValue("Nd", fm_decode(fm_text_of(&name)), seconds > 0 ? seconds : 0);
}

static PyObject *get_response_code(Entry *self, void *unused)
{
    PyObject *code;
    FM_LOCK
    code = Py_NewRef(self->response_code ? self->response_code : Py_None);
    FM_UNLOCK
    return code;
}

static int set_response_code(Entry *self, PyObject *value, void *unused)
{
    PyObject *code = NULL;
    if (value && value != Py_None && !(code = fm_as_code(value, "response_code")))
        return -1;
    FM_LOCK
    Py_XSETREF(self->response_code, code);
    FM_UNLOCK
    return fm_entry_answers(self);
}

static PyObject *get_standing(Entry *self, void *unused) { return fm_balance_row(&self->balance); }

static PyObject *entry_repr(Entry *self)
{
    return PyUnicode_FromFormat("<forkmeter.Entry %R, %s>", self->frame->resource,
                                self->frame->open_in ? "open" : "ended");
}

static PyMethodDef methods[] = {
    {"exit", FM_METHOD(entry_exit), METH_NOARGS,
     "exit($self, /)\n--\n\nEnd the call and count it. Only the first exit counts, from any thread."},
    {"fail", FM_METHOD(entry_fail), METH_NOARGS, "fail($self, /)\n--\n\nCount the call as an error when it exits."},
    {"add_traffic", FM_METHOD(entry_add_traffic), METH_FASTCALL | METH_KEYWORDS,
     "add_traffic($self, /, received=0, sent=0)\n--\n\nAdd bytes, to be counted when the call exits."},
    {"as_parent", FM_METHOD(entry_as_parent), METH_NOARGS,
     "as_parent($self, /)\n--\n\nWithin a `with` block, hang entries under this call."},
    {"_follow", FM_METHOD(entry_follow), METH_O, NULL},
    {"_so_far", FM_METHOD(entry_so_far), METH_NOARGS, NULL},
    {"_backdate", FM_METHOD(entry_backdate), METH_FASTCALL, NULL},
    {"_suspend", FM_METHOD(entry_suspend), METH_NOARGS, NULL},
    {"_exit_with", FM_METHOD(entry_exit_with), METH_FASTCALL, NULL},
    {"_resume", FM_METHOD(entry_resume), METH_NOARGS, NULL},
    {"_branch", FM_METHOD(entry_branch), METH_NOARGS, NULL},
    {0},
};

static PyGetSetDef properties[] = {
    {"response_code", (getter)get_response_code, (setter)set_response_code,
     "An int or a short str that the call is counted under when it exits.", NULL},
    {.name = "_standing", .get = (getter)get_standing},
    {0},
};

PyTypeObject fm_entry_type = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "forkmeter.Entry",
    .tp_doc = "A call in progress, as returned by forkmeter.entry().",
    .tp_basicsize = sizeof(Entry),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC,
    .tp_traverse = (traverseproc)entry_traverse,
    .tp_finalize = (destructor)entry_finalize,
    .tp_dealloc = (destructor)entry_dealloc,
    .tp_call = (ternaryfunc)entry_call,
    .tp_repr = (reprfunc)entry_repr,
    .tp_methods = methods,
    .tp_getset = properties,
};

int fm_entry_init(void)
{
    if (fm_arguments_init() || fm_ending_init())
        return -1;
    return fm_add_with_methods(&fm_entry_type, FM_FAST(entry_enter), FM_FAST(entry_leave));
}
