/* The first half of the hot path. */
#include "python/calls/beginning.h"
#include "python/calls/arguments.h"
#include "python/calls/chain.h"
#include "python/calls/trace.h"

#define LARGEST_COUNT 1000000000

struct request {
    struct fm_call_key key; /* context and origin are NULL where they are inherited */
    struct fm_particulars given;
    uint64_t count;
    bool detached, awaits;
};

/* Takes the reference to the binding, and turns the visit into the call or ends it.
 * 1 if the call has begun, 0 if it queues, -1 on a refusal or an error. */
FM_ALWAYS_INLINE int pass(Entry *self, Binding *binding, const struct fm_particulars *given, int64_t now,
                          fm_atomic64 *visit)
{
    if (fm_unlikely(binding->plan)) {
        int outcome = fm_chain_enter(self, binding, given, &now);
        if (outcome <= 0 || binding->attachment->fork_count != *fm_fork_count) {
            fm_end_visit(binding->attachment, visit);
            Py_DECREF(binding);
            return outcome;
        }
        fm_binding_advance(binding, now);
    }
    fm_add(&binding->stripe->passed, self->count);
    fm_now_doing(visit, FM_RUNNING, (uint64_t)self->started / FM_MILLISECOND, binding->ref.offset);
    if (fm_unlikely(!visit)) {
        fm_note(&binding->attachment->segment->core, FM_TROUBLE_IN_FLIGHT_MISSING, 1);
        fm_end_visit(binding->attachment, NULL);
    }
    binding->uses++;
    self->listed = visit;
    self->binding = binding;
    if (self->is_endpoint)
        fm_endpoint_begin(self->frame->endpoint, binding->attachment, now);
    else if (self->frame->endpoint)
        fm_endpoint_note(self->frame->endpoint, 1, self->started);
    return 1;
}

double fm_call_resume(Entry *self)
{
    while (fm_is_queueing(self)) {
        struct fm_admission *admission = self->admission;
        Binding *binding = admission->waiting;
        const struct fm_segment *segment = &binding->attachment->segment->core;
        int64_t now = fm_now(segment);
        if (now < admission->wake_at && fm_intact(segment))
            return segment->settings.manual_clock ? 0.001 : (double)(admission->wake_at - now) / 1e9;
        if (admission->fork_count != *fm_fork_count) /* inherited over a fork */
            return fm_admission_end(self, "abandoned", 0);
        PyObject *args = admission->args;
        struct fm_particulars given = {args}; /* quotas come before any queue */
        admission->waiting = NULL;
        admission->args = NULL;
        fm_atomic64 *visit;
        Binding *current = fm_binding_in_force(binding, fm_has_old_rules(binding), &now, &visit);
        if (current && current != binding)
            admission->passed = fm_same_point(binding->plan, admission->passed, current->plan);
        int outcome = current ? pass(self, current, &given, now, visit) : PyErr_Occurred() ? -1 : 1;
        Py_DECREF(binding);
        Py_XDECREF(args);
        if (outcome < 0 || (outcome && !self->detached && fm_frame_make_current(self->frame)))
            return -1;
    }
    return 0;
}

static int sleep_until_admitted(Entry *self)
{
    Attachment *held = self->is_endpoint ? fm_hold_lane() : NULL;
    double seconds;
    while ((seconds = fm_call_resume(self)) > 0) {
        PyObject *slept = PyObject_CallFunction(fm_here()->hooks.sleep, "d", seconds);
        if (!slept)
            break;
        Py_DECREF(slept);
    }
    fm_release_lane(held);
    return seconds ? -1 : 0;
}

static inline int admit(Entry *self, const struct fm_call_key *key, PyObject *parent,
                        const struct fm_particulars *given)
{
    fm_atomic64 *visit;
    Binding *binding = fm_binding_for(key, parent, &self->started, &visit);
    int outcome = binding ? pass(self, binding, given, self->started, visit) : PyErr_Occurred() ? -1 : 1;
    if (fm_unlikely(outcome <= 0))
        return outcome || self->awaits ? outcome : sleep_until_admitted(self);
    return self->detached ? 0 : fm_frame_enter(&self->frame);
}

/* A request is an endpoint unless it is made within one that still runs. */
static inline bool place_in_breakdown(Entry *self, const Frame *outer, bool inbound)
{
    PyObject *caller = fm_frame_caller(outer);
    Endpoint *above = caller ? outer->endpoint : NULL;
    if (inbound && !(fm_endpoint_is_open(above) && above->name != fm_empty))
        return self->is_endpoint = (self->frame->endpoint = fm_endpoint_new(self->frame->resource));
    self->frame->endpoint = (Endpoint *)Py_XNewRef(above);
    self->parent = Py_XNewRef(caller);
    if (above && fm_unlikely(above->trace) && !self->trace)
        self->trace = Py_NewRef(above->trace);
    return true;
}

static inline Entry *begin(const struct request *request)
{
    PyObject *trace = NULL;
    Entry *self = fm_has_tracer() && fm_follow_span(&trace) ? NULL : fm_pool_take(&fm_entry_pool, &fm_entry_type);
    if (!self) {
        Py_XDECREF(trace);
        return NULL;
    }
    self->trace = trace;
    self->head.is_tracked = false;
    self->binding = NULL;
    self->response_code = self->parent = NULL;
    self->count = request->count;
    self->received = self->sent = 0;
    self->started = 0;
    self->listed = NULL;
    self->failed = self->cancelled = self->is_endpoint = false;
    self->detached = request->detached;
    self->awaits = request->awaits;
    self->admission = NULL;
    self->balance.seconds = 0;

    struct fm_call_key key = request->key;
    /* An entry in a context of its own inherits nothing, but hands back to `outer` when it ends. */
    Frame *outer = fm_frame_current(), *parent = key.context ? NULL : outer;
    if (!key.context)
        key.context = parent ? parent->context : fm_default_context;
    if (!key.origin)
        key.origin = parent ? parent->origin : fm_empty;
    self->frame = fm_frame_new(outer, key.context, key.origin, key.resource);
    if (!self->frame || !place_in_breakdown(self, outer, key.inbound) ||
        admit(self, &key, parent ? parent->resource : fm_empty, &request->given))
        Py_CLEAR(self);
    Py_XDECREF(outer);
    return self;
}

static inline PyObject *begin_with(PyObject *given[KEYWORDS], PyObject *context, bool awaits, PyObject *web_request)
{
    PyObject *args = given[ARGS];
    struct request request = {
        .key.context = context, .given = {args, given[QUOTA_KEY], web_request}, .count = 1, .awaits = awaits};
    struct fm_call_key *key = &request.key;
    int inbound, detached;
    if (!given[RESOURCE])
        return PyErr_Format(PyExc_TypeError,
                            "entry() needs a resource; to decorate a function, use @forkmeter.metered");
    if (args && !PyTuple_Check(args) && !PyList_Check(args))
        return PyErr_Format(PyExc_TypeError, "args must be a tuple or a list, not %.80s", Py_TYPE(args)->tp_name);
    if ((inbound = read_flag(given[INBOUND])) < 0 || (detached = read_flag(given[DETACHED])) < 0 ||
        !read_amount(given[COUNT], "count", LARGEST_COUNT, &request.count))
        return NULL;
    key->inbound = inbound;
    request.detached = detached;

    Entry *self = NULL;
    PyObject *origin = given[ORIGIN] == Py_None ? NULL : given[ORIGIN], *code = given[REQUEST_CODE];
    if ((key->resource = read_resource(given[RESOURCE])) &&
        (!origin || (key->origin = read_name(origin, "origin"))) &&
        (key->request_code = !code ? Py_NewRef(fm_empty)
                             : PyUnicode_CheckExact(code) ? Py_NewRef(code)
                                                          : fm_as_code(code, "request_code"))) {
        if (PyUnicode_GET_LENGTH(key->resource)) {
            FM_LOCK
            self = begin(&request);
            FM_UNLOCK
        } else {
            PyErr_SetString(PyExc_ValueError, "resource must not be empty");
        }
    }
    Py_XDECREF(key->resource);
    Py_XDECREF(key->origin);
    Py_XDECREF(key->request_code);
    return (PyObject *)self;
}

static inline PyObject *begin_from(PyObject *const *args, Py_ssize_t count, PyObject *names, bool awaits)
{
    PyObject *given[KEYWORDS] = {0};
    if (!unpack((struct signature){"entry", RESOURCE, QUOTA_KEY, 1}, args, count, names, given))
        return NULL;
    return begin_with(given, NULL, awaits, NULL);
}

static PyObject *entry(PyObject *module, PyObject *const *args, Py_ssize_t count, PyObject *names)
{
    return begin_from(args, count, names, false);
}

static PyObject *awaited_entry(PyObject *module, PyObject *const *args, Py_ssize_t count, PyObject *names)
{
    return begin_from(args, count, names, true);
}

Entry *fm_begin_request(PyObject *context, PyObject *resource, PyObject *origin, PyObject *request_code, bool awaits,
                        PyObject *args, PyObject *request)
{
    PyObject *given[KEYWORDS] = {[RESOURCE] = resource, [ORIGIN] = origin, [REQUEST_CODE] = request_code,
                                 [INBOUND] = Py_True, [ARGS] = args};
    return (Entry *)begin_with(given, context, awaits, request);
}

static PyObject *request_entry(PyObject *module, PyObject *const *args, Py_ssize_t count)
{
    if (count < 4 || count > 7 || !PyUnicode_CheckExact(args[0]))
        return PyErr_Format(PyExc_TypeError, "expected a context, a resource, an origin and a request code");
    return (PyObject *)fm_begin_request(args[0], args[1], args[2], args[3], count > 4 && args[4] == Py_True,
                                        count > 5 ? args[5] : NULL, count > 6 ? args[6] : NULL);
}

PyMethodDef fm_entry_functions[] = {
    {"entry", FM_METHOD(entry), METH_FASTCALL | METH_KEYWORDS,
     "entry(resource, *, origin=None, request_code=None, inbound=False, count=1, args=(), detached=False, key=None)"
     "\n--\n\n"
     "Begin a call of `resource` now, or raise Blocked. End it with `with`, or with exit()."},
    {"awaited_entry", FM_METHOD(awaited_entry), METH_FASTCALL | METH_KEYWORDS, NULL},
    {"request_entry", FM_METHOD(request_entry), METH_FASTCALL, NULL},
    {0},
};
