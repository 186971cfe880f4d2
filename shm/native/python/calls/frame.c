/* The running code's place in the call tree.
 *
 * One ContextVar holds a chain of frames, so threads, greenlets and tasks each have
 * their own. An entry's frame is closed by a mark, which any thread can set in any
 * order; the parent of a new entry is the nearest frame still open. The chain holds
 * frames and not the entries themselves, so an entry that its caller drops is freed.
 *
 * A scope's frame never closes. Leaving the scope takes it off this chain, and a
 * task that was started inside keeps it.
 */
#include "python/calls/frame.h"
#include "python/segment/attachment.h"
#include "python/support/context.h"
#include "python/support/method.h"
#include "python/support/text.h"
#include "core/calls/series.h"

#define ALWAYS UINT64_MAX

static struct fm_pool pool;

#if PY_VERSION_HEX < 0x030c0000
/* Before 3.12 an allocation inside any ContextVar.set() can start a collection, and a
 * finalizer that sets a variable then frees the mapping that the outer set() is using. So
 * none starts inside ours, and entries made by a collection's finalizers do not set it. */
static PyObject *on_collection(PyObject *self, PyObject *const *args, Py_ssize_t count)
{
    bool starting = count && PyUnicode_Check(args[0]) && !PyUnicode_CompareWithASCIIString(args[0], "start");
    fm_here()->collecting = starting ? PyThreadState_Get() : NULL;
    Py_RETURN_NONE;
}

static int watch_collections(void)
{
    static PyMethodDef definition = {"forkmeter_on_collection", FM_METHOD(on_collection), METH_FASTCALL, NULL};
    PyObject *gc = PyImport_ImportModule("gc");
    PyObject *callbacks = gc ? PyObject_GetAttrString(gc, "callbacks") : NULL;
    PyObject *callback = callbacks ? PyCFunction_New(&definition, NULL) : NULL;
    int outcome = callback ? PyList_Append(callbacks, callback) : -1;
    Py_XDECREF(callback);
    Py_XDECREF(callbacks);
    Py_XDECREF(gc);
    return outcome;
}

static PyObject *set_variable(const struct fm_interpreter *here, PyObject *value)
{
    if (fm_unlikely(here->collecting) && here->collecting == PyThreadState_Get())
        Py_RETURN_NONE;
    int enabled = PyGC_Disable();
    PyObject *token = PyContextVar_Set(here->frames, value);
    if (enabled)
        PyGC_Enable();
    return token;
}
#else
#define watch_collections() 0
#define set_variable(here, value) PyContextVar_Set(here->frames, value)
#endif

static inline Frame *nearest_open(Frame *frame)
{
    uint64_t fork_count = fm_this_fork();
    while (frame && frame->open_in < fork_count)
        frame = frame->outer;
    return frame;
}

Frame *fm_frame_current(void)
{
    PyObject *variable = fm_here()->frames, *value = NULL;
    if (variable)
        PyContextVar_Get(variable, NULL, &value);
    Frame *frame = value && Py_IS_TYPE(value, &fm_frame_type) ? nearest_open((Frame *)value) : NULL;
    Py_XINCREF(frame);
    Py_XDECREF(value);
    return frame;
}

int fm_frame_make_current(Frame *frame)
{
    const struct fm_interpreter *here = fm_here();
    if (fm_unlikely(!here->frames))
        return 0;
    PyObject *token = set_variable(here, frame ? (PyObject *)frame : Py_None);
    Py_XDECREF(token);
    return token ? 0 : -1;
}

/* Setting the variable is a third of a call's cost. So if nobody else can see the closed frame that it has, the two
 * frames trade their contents instead. */
int fm_frame_enter(Frame **frame)
{
    const struct fm_interpreter *here = fm_here();
    PyObject *value = NULL;
    if (here->frames && !here->collecting && Py_REFCNT(*frame) == 1)
        PyContextVar_Get(here->frames, NULL, &value);
    Frame *closed = value && Py_IS_TYPE(value, &fm_frame_type) ? (Frame *)value : NULL, *fresh = *frame;
    if (!closed || closed->open_in || !fm_is_only_in_this_context(value)) {
        Py_XDECREF(value);
        return fm_frame_make_current(fresh);
    }
    enum { head = offsetof(Frame, outer) };
    char contents[sizeof(Frame) - head];
    memcpy(contents, (char *)closed + head, sizeof contents);
    memcpy((char *)closed + head, (char *)fresh + head, sizeof contents);
    memcpy((char *)fresh + head, contents, sizeof contents);
    *frame = closed;
    Py_DECREF(fresh);
    return 0;
}

Frame *fm_frame_new(Frame *outer, PyObject *context, PyObject *origin, PyObject *resource)
{
    Frame *self = fm_pool_take(&pool, &fm_frame_type);
    if (self) {
        self->outer = (Frame *)Py_XNewRef(outer);
        self->context = Py_NewRef(context);
        self->origin = Py_NewRef(origin);
        self->resource = Py_NewRef(resource);
        self->endpoint = NULL;
        self->caller = NULL;
        self->open_in = fm_this_fork();
        self->opener = NULL;
    }
    return self;
}

void fm_frame_close(Frame *self)
{
    self->open_in = 0;
    /* Skip closed frames, or calls that always overlap would grow one endless chain. */
    Frame *outer = nearest_open(self->outer);
    if (outer != self->outer)
        Py_XSETREF(self->outer, (Frame *)Py_XNewRef(outer));
}

/* Frees a chain in a loop: a million nested entries must not take a million C frames. */
static void frame_dealloc(Frame *self)
{
    static _Thread_local struct {
        bool busy;
        Frame *next;
    } unwinding;
    Frame *outer = self->outer;
    Py_DECREF(self->context);
    Py_DECREF(self->origin);
    Py_DECREF(self->resource);
    Py_XDECREF(self->endpoint);
    Py_XDECREF(self->caller);
    fm_pool_give(&pool, self);
    if (!outer)
        return;
    unwinding.next = outer;
    if (unwinding.busy)
        return;
    for (unwinding.busy = true; (outer = unwinding.next);) {
        unwinding.next = NULL;
        Py_DECREF(outer);
    }
    unwinding.busy = false;
}

PyTypeObject fm_frame_type = FM_TYPE("forkmeter._native.Frame", Frame, .tp_dealloc = (destructor)frame_dealloc);

/* ---- What context() and Entry.as_parent() return. It has no state, so threads can share one.
 * An arrival, which endpoint.h tells of, is a context with an endpoint of its own, and is entered once. ---- */

typedef struct {
    PyObject_HEAD
    PyObject *context, *origin, *resource;
    Endpoint *endpoint;
    PyObject *caller;
    bool is_context; /* it takes those two from wherever it is entered */
    Attachment *held; /* an arrival's, until it is left, taken over or given up */
} Scope;

static bool is_arrival(const Scope *self) { return self->is_context && self->endpoint; }

static Scope *as_arrival(PyObject *object)
{
    return Py_IS_TYPE(object, &fm_scope_type) && is_arrival((Scope *)object) ? (Scope *)object : NULL;
}

static void release_lane(Scope *self)
{
    Attachment *held = self->held;
    self->held = NULL;
    fm_release_lane(held);
}

static Scope *new_scope(PyObject *context, PyObject *origin, PyObject *resource)
{
    Scope *self = PyObject_New(Scope, &fm_scope_type);
    if (self) {
        self->context = Py_NewRef(context);
        self->origin = Py_NewRef(origin);
        self->resource = Py_NewRef(resource);
        self->endpoint = NULL;
        self->caller = NULL;
        self->is_context = false;
        self->held = NULL;
    }
    return self;
}

PyObject *fm_scope_at(const Frame *frame)
{
    Scope *self = frame ? new_scope(frame->context, frame->origin, frame->resource)
                        : new_scope(fm_default_context, fm_empty, fm_empty);
    if (self && frame) {
        self->endpoint = (Endpoint *)Py_XNewRef(frame->endpoint);
        self->caller = Py_XNewRef(frame->caller);
    }
    return (PyObject *)self;
}

/* An entrance shows in the tree from the moment it is entered, calls or none. */
static int make_entrance(PyObject *context)
{
    int64_t now;
    struct fm_name name;
    int outcome = fm_attached(&now);
    if (outcome <= 0)
        return outcome;
    Attachment *attachment = (Attachment *)Py_NewRef(fm_here()->attachment);
    const struct fm_segment *segment = &attachment->segment->core;
    if (!fm_encode(context, FM_NAME_BYTES, &name)) {
        outcome = -1;
    } else if (attachment->fork_count == *fm_fork_count) {
        fm_sweep_if_due(segment, &attachment->seat, now);
        fm_atomic64 *visit = fm_begin_visit(attachment);
        fm_context_for(segment, fm_text_of(&name), fm_stamp(segment, now, 0));
        fm_end_visit(attachment, visit);
    }
    Py_DECREF(attachment);
    return outcome;
}

static int push(Scope *self)
{
    if (self->resource == fm_empty && self->context != fm_default_context && make_entrance(self->context) < 0)
        return -1;
    Frame *outer = fm_frame_current();
    Frame *frame = fm_frame_new(outer, self->context, self->origin, self->resource);
    Py_XDECREF(outer);
    if (!frame)
        return -1;
    bool inherits = self->is_context && outer && (!is_arrival(self) || fm_endpoint_is_open(outer->endpoint));
    frame->endpoint = (Endpoint *)Py_XNewRef(inherits ? outer->endpoint : self->endpoint);
    frame->caller = Py_XNewRef(inherits ? fm_frame_caller(outer) : self->caller);
    frame->open_in = ALWAYS;
    frame->opener = self;
    int outcome = fm_frame_make_current(frame);
    Py_DECREF(frame);
    if (!outcome && is_arrival(self) && !self->held)
        self->held = fm_hold_lane();
    return outcome;
}

/* A generator can be finalized far from where it entered; that place's chain is left alone. */
static int pop(Scope *self)
{
    release_lane(self);
    Frame *current = fm_frame_current(), *frame = current;
    while (frame && frame->opener != self)
        frame = frame->outer;
    int outcome = frame ? fm_frame_make_current(frame->outer) : 0;
    if (frame) {
        /* Tasks keep the frame but not what led to it, or one that keeps rescheduling itself would keep them all. */
        frame->opener = NULL;
        Py_CLEAR(frame->outer);
    }
    Py_XDECREF(current);
    return outcome;
}

#define LOCKED_STEP(name, type, step)                                          \
    static PyObject *name(PyObject *self, PyObject *const *args, Py_ssize_t count) \
    {                                                                          \
        int outcome;                                                           \
        FM_LOCK                                                                \
        outcome = step((type *)self);                                          \
        FM_UNLOCK                                                              \
        return outcome ? NULL : Py_NewRef(Py_None);                            \
    }

LOCKED_STEP(scope_enter, Scope, push)
LOCKED_STEP(scope_exit, Scope, pop)

static PyObject *give_up(PyObject *module, PyObject *arrival)
{
    Scope *self = as_arrival(arrival);
    if (self) {
        FM_LOCK
        if (self->endpoint->name == fm_empty)
            self->endpoint->open_in = 0;
        release_lane(self);
        FM_UNLOCK
    }
    return Py_NewRef(Py_None);
}

static void scope_dealloc(Scope *self)
{
    Py_DECREF(give_up(NULL, (PyObject *)self));
    Py_DECREF(self->context);
    Py_DECREF(self->origin);
    Py_DECREF(self->resource);
    Py_XDECREF(self->endpoint);
    Py_XDECREF(self->caller);
    PyObject_Free(self);
}

PyTypeObject fm_scope_type = FM_TYPE("forkmeter._native.Scope", Scope, .tp_dealloc = (destructor)scope_dealloc);

static PyObject *context(PyObject *module, PyObject *args, PyObject *keywords)
{
    PyObject *name, *origin = Py_None;
    Scope *scope = NULL;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "O|O:context", (char *[]){"name", "origin", NULL}, &name,
                                     &origin) ||
        !(name = fm_as_name(name, "a context's name")))
        return NULL;
    if (!PyUnicode_GET_LENGTH(name) || !PyUnicode_Compare(name, fm_default_context)) {
        PyErr_Format(PyExc_ValueError, "%R cannot name a context; choose another name", name);
    } else if ((origin = fm_as_name(origin == Py_None ? fm_empty : origin, "origin"))) {
        if ((scope = new_scope(name, origin, fm_empty)))
            scope->is_context = true;
        Py_DECREF(origin);
    }
    Py_DECREF(name);
    return (PyObject *)scope;
}

static PyObject *arrival(PyObject *module, PyObject *name)
{
    if (!PyUnicode_CheckExact(name))
        return PyErr_Format(PyExc_TypeError, "expected a context's name");
    Scope *scope = new_scope(name, fm_empty, fm_empty);
    if (!scope)
        return NULL;
    scope->is_context = true;
    scope->caller = Py_NewRef(fm_empty);
    FM_LOCK
    scope->endpoint = fm_endpoint_new(fm_empty);
    FM_UNLOCK
    if (!scope->endpoint)
        Py_CLEAR(scope);
    return (PyObject *)scope;
}

bool fm_frame_take_over(Frame *frame, PyObject *arrival)
{
    Scope *scope = as_arrival(arrival);
    Endpoint *early = scope ? scope->endpoint : NULL;
    if (!fm_endpoint_is_open(early) || early->name != fm_empty)
        return false;
    Py_SETREF(early->name, Py_NewRef(frame->endpoint->name));
    early->attachment = frame->endpoint->attachment;
    frame->endpoint->attachment = NULL;
    Py_SETREF(frame->endpoint, (Endpoint *)Py_NewRef(early));
    release_lane(scope);
    return true;
}

static PyObject *here(PyObject *module, PyObject *unused)
{
    PyObject *scope;
    FM_LOCK
    Frame *frame = fm_frame_current();
    scope = fm_scope_at(frame);
    Py_XDECREF(frame);
    FM_UNLOCK
    return scope;
}

static PyObject *branch(PyObject *module, PyObject *unused)
{
    PyObject *found;
    FM_LOCK
    Frame *frame = fm_frame_current();
    found = frame ? fm_branch_new(frame) : Py_NewRef(Py_None);
    Py_XDECREF(frame);
    FM_UNLOCK
    return found;
}

static PyObject *is_in_context(PyObject *module, PyObject *unused)
{
    bool inside;
    FM_LOCK
    Frame *frame = fm_frame_current();
    inside = frame && (frame->context != fm_default_context || frame->resource != fm_empty);
    Py_XDECREF(frame);
    FM_UNLOCK
    return PyBool_FromLong(inside);
}

PyMethodDef fm_frame_functions[] = {
    {"arrival", arrival, METH_O, NULL},
    {"give_up", give_up, METH_O, NULL},
    {"here", here, METH_NOARGS, NULL},
    {"branch", branch, METH_NOARGS, NULL},
    {"is_in_context", is_in_context, METH_NOARGS, NULL},
    {"context", FM_METHOD(context), METH_VARARGS | METH_KEYWORDS,
     "context(name, origin=None)\n--\n\n"
     "Within a `with` block, hang entries under the entrance `name`, called by `origin`."},
    {0},
};

/* ---- A chain that is current only inside `with`, and continues where it left off: a generator's. ---- */

typedef struct {
    PyObject_HEAD
    Frame *other; /* the chain that is not current: its own while suspended, its caller's while resumed */
} Branch;

PyObject *fm_branch_new(Frame *frame)
{
    Branch *self = PyObject_New(Branch, &fm_branch_type);
    if (self)
        self->other = (Frame *)Py_XNewRef(frame);
    return (PyObject *)self;
}

static int exchange(Branch *self)
{
    Frame *next = self->other;
    self->other = fm_frame_current();
    int outcome = fm_frame_make_current(next);
    Py_XDECREF(next);
    return outcome;
}

LOCKED_STEP(branch_exchange, Branch, exchange)

static void branch_dealloc(Branch *self)
{
    Py_XDECREF(self->other);
    PyObject_Free(self);
}

PyTypeObject fm_branch_type =
    FM_TYPE("forkmeter._native.Branch", Branch, .tp_dealloc = (destructor)branch_dealloc);

int fm_frame_init(void)
{
    return fm_add_with_methods(&fm_scope_type, scope_enter, scope_exit) ||
           fm_add_with_methods(&fm_branch_type, branch_exchange, branch_exchange) ? -1 : 0;
}

/* A ContextVar cannot be shared: it caches its value by a thread id that repeats in each interpreter. */
int fm_frames_begin(void)
{
    return (fm_here()->frames = PyContextVar_New("forkmeter", Py_None)) ? watch_collections() : -1;
}
