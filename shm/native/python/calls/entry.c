/* entry() and the Entry type: the hot path. */
#include "python/calls/entry.h"
#include "python/calls/breakdown.h"
#include "python/calls/cause.h"
#include "python/calls/chain.h"
#include "python/calls/trace.h"
#include "python/support/method.h"

#define LARGEST_COUNT 1000000000
#define NO_DECORATOR "entry() is not a decorator; use @forkmeter.metered or @forkmeter.metered(\"name\")"

static struct fm_pool pool;
static PyObject *cancelled_code;

/* ---- Arguments ---- */

enum { RESOURCE, ORIGIN, REQUEST_CODE, INBOUND, COUNT, ARGS, DETACHED, RECEIVED, SENT, KEYWORDS };
static const char *const spelling[KEYWORDS] = {"resource", "origin",   "request_code", "inbound", "count",
                                               "args",     "detached", "received",     "sent"};
static PyObject *keyword[KEYWORDS];

struct signature {
    const char *name;
    int first, last, positional;
};

static inline int keyword_index(struct signature signature, PyObject *name)
{
    for (int i = signature.first; i <= signature.last; i++)
        if (name == keyword[i])
            return i;
    for (int i = signature.first; i <= signature.last; i++)
        if (!PyUnicode_Compare(name, keyword[i]))
            return i;
    return -1;
}

FM_ALWAYS_INLINE bool unpack(struct signature signature, PyObject *const *args, Py_ssize_t count,
                          PyObject *names, PyObject *given[KEYWORDS])
{
    if (count > signature.positional)
        return PyErr_Format(PyExc_TypeError, "%s() takes at most %d positional arguments; name the others",
                            signature.name, signature.positional);
    for (Py_ssize_t i = 0; i < count; i++)
        given[signature.first + i] = args[i];
    for (Py_ssize_t i = 0; names && i < PyTuple_GET_SIZE(names); i++) {
        PyObject *name = PyTuple_GET_ITEM(names, i);
        int index = keyword_index(signature, name);
        if (index < 0 || given[index])
            return PyErr_Format(PyExc_TypeError, "%s() got %s argument %R", signature.name,
                                index < 0 ? "an unexpected keyword" : "multiple values for", name);
        given[index] = args[count + i];
    }
    return true;
}

static inline bool read_amount(PyObject *value, const char *what, long long limit, uint64_t *amount)
{
    if (!value)
        return true;
    if (!PyIndex_Check(value))
        return PyErr_Format(PyExc_TypeError, "%s must be an int, not %.80s", what, Py_TYPE(value)->tp_name);
    int too_large;
    long long number = PyLong_AsLongLongAndOverflow(value, &too_large);
    if (number < 0 || number > limit)
        return PyErr_Occurred() ? NULL : PyErr_Format(PyExc_ValueError, "%s must be from 0 to %lld", what, limit);
    *amount = (uint64_t)number;
    return true;
}

static inline int read_flag(PyObject *value)
{
    return !value || value == Py_False ? 0 : value == Py_True ? 1 : PyObject_IsTrue(value);
}

static inline PyObject *read_name(PyObject *value, const char *what)
{
    return PyUnicode_CheckExact(value) ? Py_NewRef(value) : fm_as_name(value, what);
}

static bool can_be_decorated(PyObject *value)
{
    return !PyUnicode_Check(value) && (PyCallable_Check(value) || Py_TYPE(value)->tp_descr_get);
}

static inline PyObject *read_resource(PyObject *value)
{
    if (fm_unlikely(!PyUnicode_CheckExact(value)) && can_be_decorated(value))
        return PyErr_Format(PyExc_TypeError, "resource must be a str, not %.80s: " NO_DECORATOR,
                            Py_TYPE(value)->tp_name);
    return read_name(value, "resource");
}

/* ---- Beginning ---- */

struct request {
    struct fm_call_key key; /* context and origin are NULL where they are inherited */
    PyObject *args;
    uint64_t count;
    bool detached, awaits;
};

/* Takes the reference to the binding, and turns the visit into the call or ends it.
 * 1 if the call has begun, 0 if it queues, -1 on a refusal or an error. */
FM_ALWAYS_INLINE int pass(Entry *self, Binding *binding, PyObject *args, int64_t now, fm_atomic64 *visit)
{
    if (fm_unlikely(binding->plan)) {
        int outcome = fm_chain_enter(self, binding, args, &now);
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

/* If there is one, a visit has begun. */
FM_ALWAYS_INLINE Binding *binding_for(const struct fm_call_key *key, PyObject *parent, int64_t *now,
                                      fm_atomic64 **visit)
{
    if (fm_attached(now) <= 0)
        return NULL;
    Attachment *attachment = fm_here()->attachment;
    if (fm_sweep_if_due(&attachment->segment->core, &attachment->seat, *now))
        *now = fm_now(&attachment->segment->core);
    Binding *binding = fm_bound(attachment, key, *now);
    if (!fm_unlikely(!binding || !fm_binding_visit(binding, *now, visit)))
        return binding;
    Py_XDECREF(binding);
    return fm_bind(key, parent, now, visit);
}

/* Likewise, for a call that has waited or run since it had `old`. */
static Binding *binding_in_force(Binding *old, bool rules_have_changed, int64_t *now, fm_atomic64 **visit)
{
    if (!rules_have_changed && fm_binding_visit(old, *now, visit))
        return (Binding *)Py_NewRef(old);
    Binding *current = binding_for(&old->key, fm_empty, now, visit);
    bool makes_do = !current && !PyErr_Occurred() && old->attachment->fork_count == *fm_fork_count &&
                    fm_binding_visit(old, *now, visit);
    return makes_do ? (Binding *)Py_NewRef(old) : current;
}

static inline bool has_old_rules(const Binding *binding)
{
    return fm_load(&binding->attachment->segment->core.header->preamble.change_count) != binding->change_count &&
           binding->attachment == fm_here()->attachment;
}

static inline bool is_queueing(const Entry *self)
{
    return self->admission && self->admission->waiting;
}

/* Begin the call if its turn has come. Returns the seconds to wait before asking again, or 0, or -1. */
static double resume(Entry *self)
{
    while (is_queueing(self)) {
        struct fm_admission *admission = self->admission;
        Binding *binding = admission->waiting;
        const struct fm_segment *segment = &binding->attachment->segment->core;
        int64_t now = fm_now(segment);
        if (now < admission->wake_at && fm_intact(segment))
            return segment->settings.manual_clock ? 0.001 : (double)(admission->wake_at - now) / 1e9;
        if (admission->fork_count != *fm_fork_count) /* inherited over a fork */
            return fm_admission_end(self, "abandoned", 0);
        PyObject *args = admission->args;
        admission->waiting = NULL;
        admission->args = NULL;
        fm_atomic64 *visit;
        Binding *current = binding_in_force(binding, has_old_rules(binding), &now, &visit);
        if (current && current != binding)
            admission->passed = fm_same_point(binding->plan, admission->passed, current->plan);
        int outcome = current ? pass(self, current, args, now, visit) : PyErr_Occurred() ? -1 : 1;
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
    while ((seconds = resume(self)) > 0) {
        PyObject *slept = PyObject_CallFunction(fm_here()->hooks.sleep, "d", seconds);
        if (!slept)
            break;
        Py_DECREF(slept);
    }
    fm_release_lane(held);
    return seconds ? -1 : 0;
}

static inline int admit(Entry *self, const struct fm_call_key *key, PyObject *parent, PyObject *args)
{
    fm_atomic64 *visit;
    Binding *binding = binding_for(key, parent, &self->started, &visit);
    int outcome = binding ? pass(self, binding, args, self->started, visit) : PyErr_Occurred() ? -1 : 1;
    if (fm_unlikely(outcome <= 0))
        return outcome || self->awaits ? outcome : sleep_until_admitted(self);
    return self->detached ? 0 : fm_frame_make_current(self->frame);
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
    Entry *self = fm_has_tracer() && fm_follow_span(&trace) ? NULL : fm_pool_take(&pool, &fm_entry_type);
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

    struct fm_call_key key = request->key;
    /* An entry in a context of its own inherits nothing, but hands back to `outer` when it ends. */
    Frame *outer = fm_frame_current(), *parent = key.context ? NULL : outer;
    if (!key.context)
        key.context = parent ? parent->context : fm_default_context;
    if (!key.origin)
        key.origin = parent ? parent->origin : fm_empty;
    self->frame = fm_frame_new(outer, key.context, key.origin, key.resource);
    if (!self->frame || !place_in_breakdown(self, outer, key.inbound) ||
        admit(self, &key, parent ? parent->resource : fm_empty, request->args))
        Py_CLEAR(self);
    Py_XDECREF(outer);
    return self;
}

static inline PyObject *begin_with(PyObject *given[KEYWORDS], PyObject *context, bool awaits)
{
    struct request request = {.key.context = context, .args = given[ARGS], .count = 1, .awaits = awaits};
    struct fm_call_key *key = &request.key;
    int inbound, detached;
    if (!given[RESOURCE])
        return PyErr_Format(PyExc_TypeError,
                            "entry() needs a resource; to decorate a function, use @forkmeter.metered");
    if (request.args && !PyTuple_Check(request.args) && !PyList_Check(request.args))
        return PyErr_Format(PyExc_TypeError, "args must be a tuple or a list, not %.80s",
                            Py_TYPE(request.args)->tp_name);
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
    if (!unpack((struct signature){"entry", RESOURCE, DETACHED, 1}, args, count, names, given))
        return NULL;
    return begin_with(given, NULL, awaits);
}

static PyObject *entry(PyObject *module, PyObject *const *args, Py_ssize_t count, PyObject *names)
{
    return begin_from(args, count, names, false);
}

static PyObject *awaited_entry(PyObject *module, PyObject *const *args, Py_ssize_t count, PyObject *names)
{
    return begin_from(args, count, names, true);
}

static PyObject *request_entry(PyObject *module, PyObject *const *args, Py_ssize_t count)
{
    if (count < 4 || count > 6 || !PyUnicode_CheckExact(args[0]))
        return PyErr_Format(PyExc_TypeError, "expected a context, a resource, an origin and a request code");
    PyObject *given[KEYWORDS] = {[RESOURCE] = args[1], [ORIGIN] = args[2], [REQUEST_CODE] = args[3],
                                 [INBOUND] = Py_True, [ARGS] = count > 5 ? args[5] : NULL};
    return begin_with(given, args[0], count > 4 && args[4] == Py_True);
}

PyMethodDef fm_entry_functions[] = {
    {"entry", FM_METHOD(entry), METH_FASTCALL | METH_KEYWORDS,
     "entry(resource, *, origin=None, request_code=None, inbound=False, count=1, args=(), detached=False)\n--\n\n"
     "Begin a call of `resource` now, or raise Blocked. End it with `with`, or with exit()."},
    {"awaited_entry", FM_METHOD(awaited_entry), METH_FASTCALL | METH_KEYWORDS, NULL},
    {"request_entry", FM_METHOD(request_entry), METH_FASTCALL, NULL},
    {0},
};

/* ---- Ending ---- */

/* The call's own word keeps its series, but whatever may take memory needs a visit. */
static void advance_at_the_end(Binding *binding, int64_t now)
{
    fm_atomic64 *visit = fm_begin_visit(binding->attachment);
    fm_binding_advance(binding, now);
    fm_end_visit(binding->attachment, visit);
}

FM_NEVER_INLINE struct fm_count *count_for(Binding *binding, PyObject *response_code)
{
    const struct fm_segment *segment = &binding->attachment->segment->core;
    struct fm_name name;
    struct fm_text code = FM_TEXT("");
    if (response_code && fm_encode(response_code, FM_CODE_BYTES, &name)) {
        code = fm_text_of(&name);
    } else if (response_code) {
        PyErr_Clear();
        code = FM_TEXT(FM_OVERFLOW);
    }
    struct fm_count *count = fm_count_for(segment, binding->series, binding->stripe, code, false);
    if (!count) {
        fm_atomic64 *visit = fm_begin_visit(binding->attachment);
        count = fm_count_for(segment, binding->series, binding->stripe, code, true);
        fm_end_visit(binding->attachment, visit);
    }
    if (code.length <= FM_SHORT_CODE) { /* a long one is not worth keeping alive */
        Py_XSETREF(binding->last_code, Py_XNewRef(response_code));
        binding->last_count = count;
    }
    return count;
}

/* Where a duration counts: in the word of its key or, with no room for that, in its classic bucket. */
FM_NEVER_INLINE fm_atomic64 *bucket_for(Binding *binding, uint32_t key)
{
    const struct fm_segment *segment = &binding->attachment->segment->core;
    fm_atomic64 *word = fm_fine_word(segment, fm_fine_of(binding->stripe), key, FM_MAY_NOT_GROW);
    if (!word) {
        fm_atomic64 *visit = fm_begin_visit(binding->attachment);
        word = fm_fine_word(segment, fm_fine_of(binding->stripe), key, FM_MAY_GROW);
        fm_end_visit(binding->attachment, visit);
    }
    if (word)
        return binding->last_word = word;
    fm_note(segment, FM_TROUBLE_PERCENTILES_ROUGH, 1);
    return &binding->stripe->buckets[fm_classic_in(key)];
}

FM_NEVER_INLINE void keep_exemplar(Entry *self, Binding *binding, unsigned bucket, int64_t elapsed)
{
    struct fm_traced_call call = {.elapsed = elapsed, .ended = self->started + elapsed};
    memcpy(call.trace, PyBytes_AS_STRING(self->trace), sizeof call.trace);
    fm_atomic64 *visit = fm_begin_visit(binding->attachment);
    fm_exemplar_write(&binding->attachment->segment->core, binding->series, bucket, &call);
    fm_end_visit(binding->attachment, visit);
}

/* Returns how long the call took. */
FM_ALWAYS_INLINE int64_t record(Entry *self, Binding *binding)
{
    const struct fm_segment *segment = &binding->attachment->segment->core;
    int64_t now = fm_now(segment), elapsed = now > self->started ? now - self->started : 0;
    uint64_t ticks = (uint64_t)(elapsed + FM_TICK_NS / 2) / FM_TICK_NS;
    unsigned bucket = 0;
    while (elapsed > segment->bounds[bucket])
        bucket++;
    if (fm_unlikely(now >= binding->fresh_until))
        advance_at_the_end(binding, now);
    struct fm_count *count =
        self->response_code == binding->last_code ? binding->last_count : count_for(binding, self->response_code);
    struct fm_stripe *stripe = binding->stripe;
    uint32_t key = fm_fine_key(bucket, fm_fine_number_of_duration(elapsed));
    fm_atomic64 *word = fm_fine_takes(fm_load(binding->last_word), key) ? binding->last_word : bucket_for(binding, key);

    /* The commit. A kill before it leaves an abandoned call. A kill just after it leaves a
     * finished call that lacks some of the figures below and is also read as abandoned. */
    fm_add(&count->calls, self->count);
    fm_now_doing(self->listed, FM_FINISHING, 0, binding->ref.offset);
    fm_add(word, self->count);
    if (fm_unlikely(self->count != 1)) {
        if (self->count)
            fm_add(&binding->series->batch_ticks, ticks * (self->count - 1));
        else
            ticks = 0;
    }
    fm_add(&stripe->ticks, ticks);
    if (self->failed)
        fm_add(&stripe->failed, self->count);
    uint64_t request = binding->key.inbound ? self->received : self->sent;
    uint64_t reply = binding->key.inbound ? self->sent : self->received;
    if (request)
        fm_add(&stripe->request_bytes, request);
    if (reply)
        fm_add(&count->reply_bytes, reply);
    if (fm_unlikely(binding->overflowed || count == &binding->series->other_codes))
        fm_note(segment, FM_TROUBLE_SERIES_OVERFLOW, self->count);
    if (fm_unlikely(self->trace) && self->count)
        keep_exemplar(self, binding, bucket, elapsed);
    return elapsed;
}

/* One that died is counted as abandoned, but the rules learn of its failure. A withdrawn call was never
 * meant as one. It stays among the passed, which cannot go down, and in no other figure. */
enum ending { FINISHED, DIED, ABANDONED, WITHDRAWN };

/* The series is touched, so that it stays long enough for this to be seen. Returns how long the call took. */
static int64_t drop(Entry *self, Binding *binding, bool counts)
{
    int64_t now = fm_now(&binding->attachment->segment->core);
    advance_at_the_end(binding, now);
    fm_add(&binding->series->dropped, counts);
    return now > self->started ? now - self->started : 0;
}

/* Breakers and system rules judge a call by the rules in force when it exits. Those are found
 * before it is counted, or a gate that catches up with the rings would see it twice. */
FM_NEVER_INLINE int finish_under_rules(Entry *self, Binding *binding, enum ending ending, int64_t *elapsed)
{
    bool changed = has_old_rules(binding) && fm_load(&binding->attachment->segment->core.header->documents_written);
    int64_t now = fm_now(&binding->attachment->segment->core);
    fm_atomic64 *visit;
    bool is_watched = changed || (binding->plan && binding->plan->watches_exits);
    Binding *current = is_watched ? binding_in_force(binding, changed, &now, &visit) : NULL;
    PyObject *type, *value, *trace;
    PyErr_Fetch(&type, &value, &trace);
    if (binding->attachment->fork_count == *fm_fork_count)
        *elapsed = ending == DIED ? drop(self, binding, true) : record(self, binding);
    if (current && current->plan && current->plan->watches_exits)
        fm_chain_exit(self, current, *elapsed);
    if (current)
        fm_end_visit(current->attachment, visit);
    Py_XDECREF(current);
    PyErr_Restore(type, value, trace);
    return type && !current ? -1 : 0;
}

/* A call that had no word has not kept its series, so it ends within a visit. Takes the reference to the binding. */
FM_NEVER_INLINE Binding *find_again(Entry *self, Binding *binding)
{
    int64_t now = fm_now(&binding->attachment->segment->core);
    Binding *current = binding_in_force(binding, false, &now, &self->listed);
    Py_DECREF(binding);
    return current;
}

/* For a call that had begun, finished or not. Before any Python code runs, or readers would go on counting the
 * worker as busy, and the calls which that code makes would seem to overlap this one. */
static inline void stop_in_breakdown(Entry *self, int64_t now)
{
    if (self->is_endpoint)
        fm_endpoint_end(self->frame->endpoint, now);
    else if (self->frame->endpoint)
        fm_endpoint_note(self->frame->endpoint, -1, now);
}

static inline int add_to_breakdown(Entry *self, int64_t elapsed)
{
    Endpoint *endpoint = self->frame->endpoint;
    int64_t count = (int64_t)self->count;
    struct fm_finished call = {self->parent, self->frame->resource, count, self->failed ? count : 0,
                               count - (count > 0), elapsed, 0};
    if (self->is_endpoint) {
        call.parent = call.resource = fm_empty;
        call.own = elapsed - endpoint->covered;
    }
    return fm_breakdown_add(endpoint, &call, self->started + elapsed);
}

/* Fails only if Python code that it runs is interrupted, and has counted the call by then. */
static inline int end(Entry *self, enum ending ending)
{
    int outcome = 0;
    FM_LOCK
    Binding *binding = self->binding;
    int64_t elapsed = 0;
    bool is_first = self->frame && self->frame->open_in, had_begun = binding, counts = false;
    self->binding = NULL;
    if (is_first && self->is_endpoint)
        self->frame->endpoint->open_in = 0;
    if (is_first)
        fm_frame_close(self->frame);
    if (fm_unlikely(!self->listed) && binding && binding->attachment->fork_count == *fm_fork_count &&
        !(binding = find_again(self, binding)) && PyErr_Occurred())
        outcome = -1;
    /* An entry inherited over a fork is the parent's to end. */
    if (binding && binding->attachment->fork_count == *fm_fork_count) {
        if (ending >= ABANDONED)
            elapsed = drop(self, binding, ending == ABANDONED);
        else if (fm_unlikely(ending == DIED || (binding->plan && binding->plan->watches_exits) ||
                             has_old_rules(binding)))
            outcome = finish_under_rules(self, binding, ending, &elapsed);
        else
            elapsed = record(self, binding);
        fm_end_visit(binding->attachment, self->listed);
        /* A call from before a reset, or of a test's app that has ended, does not belong in the present segment. */
        counts = ending == FINISHED && !outcome && binding->attachment == fm_here()->attachment;
    }
    if (had_begun)
        stop_in_breakdown(self, self->started + elapsed);
    if (counts && (self->parent || self->is_endpoint))
        outcome = add_to_breakdown(self, elapsed);
    if (fm_unlikely(self->admission) && is_first)
        outcome |= fm_admission_end(self, ending == FINISHED && binding ? "finished" : "abandoned",
                                    ending >= ABANDONED ? 0 : elapsed);
    Py_XDECREF(binding);
    FM_UNLOCK
    return outcome;
}

static inline void entry_finalize(Entry *self)
{
    if (fm_unlikely(self->frame && self->frame->open_in)) {
        PyObject *type, *value, *trace;
        PyErr_Fetch(&type, &value, &trace);
        if (end(self, ABANDONED))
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
        fm_pool_give(&pool, self);
}

/* `failure_code`, unless NULL, becomes the response code if the exception is a failure. */
FM_NEVER_INLINE int end_by(Entry *self, PyObject *type, PyObject *exception, PyObject *failure_code)
{
    enum fm_cause cause = fm_cause_of(type, exception);
    FM_LOCK
    self->failed |= cause >= FM_CAUSE_FAILURE;
    self->cancelled |= cause == FM_CAUSE_CANCEL;
    if (cause == FM_CAUSE_FAILURE && failure_code)
        Py_XSETREF(self->response_code, Py_NewRef(failure_code));
    else if (cause == FM_CAUSE_CANCEL && !self->response_code)
        self->response_code = Py_NewRef(cancelled_code);
    FM_UNLOCK
    return end(self, cause == FM_CAUSE_DEATH ? DIED : FINISHED);
}

static PyObject *entry_leave(Entry *self, PyObject *const *args, Py_ssize_t count)
{
    if (count != 3)
        return PyErr_Format(PyExc_TypeError, "__exit__() takes 3 arguments");
    int outcome = fm_unlikely(args[0] != Py_None) ? end_by(self, args[0], args[1], NULL) : end(self, FINISHED);
    return outcome ? NULL : Py_NewRef(Py_None);
}

static PyObject *entry_exit_with(Entry *self, PyObject *const *args, Py_ssize_t count)
{
    if (count < 1 || count > 2 || !PyExceptionInstance_Check(args[0]))
        return PyErr_Format(PyExc_TypeError, "expected an exception, and perhaps a response code");
    PyObject *code = NULL;
    if (count == 2 && args[1] != Py_None && !(code = fm_as_code(args[1], "response_code")))
        return NULL;
    int outcome = end_by(self, (PyObject *)Py_TYPE(args[0]), args[0], code);
    Py_XDECREF(code);
    return outcome ? NULL : Py_NewRef(Py_None);
}

int fm_entry_exit(Entry *self) { return end(self, FINISHED); }

static PyObject *entry_exit(Entry *self, PyObject *unused)
{
    return end(self, FINISHED) ? NULL : Py_NewRef(Py_None);
}

/* Reached by @forkmeter.entry("name"), which has begun a call by now. */
static PyObject *entry_call(Entry *self, PyObject *args, PyObject *keywords)
{
    if (PyTuple_GET_SIZE(args) == 1 && can_be_decorated(PyTuple_GET_ITEM(args, 0)) && end(self, WITHDRAWN))
        return NULL;
    return PyErr_Format(PyExc_TypeError, NO_DECORATOR);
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

static PyObject *entry_follow(Entry *self, PyObject *header)
{
    PyObject *trace = fm_trace_in_header(header);
    FM_LOCK
    if (trace && !self->trace)
        self->trace = Py_NewRef(trace);
    if (trace && self->is_endpoint)
        Py_XSETREF(self->frame->endpoint->trace, Py_NewRef(trace));
    FM_UNLOCK
    Py_XDECREF(trace);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

static PyObject *entry_exit_if_plain(Entry *self, PyObject *const *args, Py_ssize_t count)
{
    bool plain;
    FM_LOCK
    plain = count == 2 && PyLong_CheckExact(args[0]) && PyLong_AsLong(args[0]) == 200 && PyList_CheckExact(args[1]) &&
            PyList_GET_SIZE(args[1]) == 1 && PyBytes_CheckExact(PyList_GET_ITEM(args[1], 0)) && self->binding &&
            !fm_is_detailed(self->binding->attachment);
    if (plain) {
        Py_XSETREF(self->response_code, Py_NewRef(args[0]));
        self->sent += (uint64_t)PyBytes_GET_SIZE(PyList_GET_ITEM(args[1], 0));
    }
    FM_UNLOCK
    if (plain && !fm_entry_answers(self))
        end(self, FINISHED);
    return PyErr_Occurred() ? NULL : PyBool_FromLong(plain);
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
    seconds = resume(self);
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
    {"_exit_if_plain", FM_METHOD(entry_exit_if_plain), METH_FASTCALL, NULL},
    {"_exit_with", FM_METHOD(entry_exit_with), METH_FASTCALL, NULL},
    {"_resume", FM_METHOD(entry_resume), METH_NOARGS, NULL},
    {"_branch", FM_METHOD(entry_branch), METH_NOARGS, NULL},
    {0},
};

static PyGetSetDef properties[] = {
    {"response_code", (getter)get_response_code, (setter)set_response_code,
     "An int or a short str that the call is counted under when it exits.", NULL},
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
    if (fm_intern_words(spelling, keyword, KEYWORDS) ||
        fm_intern_words((const char *[]){"cancelled"}, &cancelled_code, 1))
        return -1;
    return fm_add_with_methods(&fm_entry_type, FM_FAST(entry_enter), FM_FAST(entry_leave));
}
