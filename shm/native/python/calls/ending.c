/* The second half of the hot path. */
#include "python/calls/ending.h"
#include "python/calls/breakdown.h"
#include "python/calls/cause.h"
#include "python/calls/chain.h"
#include "python/calls/trace.h"

static PyObject *cancelled_code;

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
FM_NEVER_INLINE int finish_under_rules(Entry *self, Binding *binding, enum fm_ending ending, int64_t *elapsed)
{
    bool changed = fm_has_old_rules(binding) && fm_load(&binding->attachment->segment->core.header->documents_written);
    int64_t now = fm_now(&binding->attachment->segment->core);
    fm_atomic64 *visit;
    bool is_watched = changed || (binding->plan && binding->plan->watches_exits);
    Binding *current = is_watched ? fm_binding_in_force(binding, changed, &now, &visit) : NULL;
    PyObject *type, *value, *trace;
    PyErr_Fetch(&type, &value, &trace);
    if (binding->attachment->fork_count == *fm_fork_count)
        *elapsed = ending == FM_CALL_DIED ? drop(self, binding, true) : record(self, binding);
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
    Binding *current = fm_binding_in_force(binding, false, &now, &self->listed);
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

int fm_call_end(Entry *self, enum fm_ending ending)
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
        if (ending >= FM_CALL_ABANDONED)
            elapsed = drop(self, binding, ending == FM_CALL_ABANDONED);
        else if (fm_unlikely(ending == FM_CALL_DIED || (binding->plan && binding->plan->watches_exits) ||
                             fm_has_old_rules(binding)))
            outcome = finish_under_rules(self, binding, ending, &elapsed);
        else
            elapsed = record(self, binding);
        fm_end_visit(binding->attachment, self->listed);
        /* A call from before a reset, or of a test's app that has ended, does not belong in the present segment. */
        counts = ending == FM_CALL_FINISHED && !outcome && binding->attachment == fm_here()->attachment;
    }
    if (had_begun)
        stop_in_breakdown(self, self->started + elapsed);
    if (counts && (self->parent || self->is_endpoint))
        outcome = add_to_breakdown(self, elapsed);
    if (fm_unlikely(self->admission) && is_first)
        outcome |= fm_admission_end(self, ending == FM_CALL_FINISHED && binding ? "finished" : "abandoned",
                                    ending >= FM_CALL_ABANDONED ? 0 : elapsed);
    Py_XDECREF(binding);
    FM_UNLOCK
    return outcome;
}

int fm_call_end_by(Entry *self, PyObject *type, PyObject *exception, PyObject *failure_code)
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
    return fm_call_end(self, cause == FM_CAUSE_DEATH ? FM_CALL_DIED : FM_CALL_FINISHED);
}

int fm_ending_init(void) { return fm_intern_words((const char *[]){"cancelled"}, &cancelled_code, 1); }
