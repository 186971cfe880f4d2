/* The slot chain: run a call through its binding's checks, and undo them if one refuses. */
#include "python/calls/chain.h"
#include "core/limits/controls.h"
#include "core/limits/gates.h"
#include "core/limits/states.h"

#include <math.h>

#define LONGEST_SHORTEST_MS 5000
#define MOST_VALUES 1000 /* of a collection given as a hot parameter */

enum verdict { PASS, REFUSE, WAIT, RAISED };

struct run {
    Entry *entry;
    Binding *binding;
    const struct fm_segment *segment;
    const struct fm_particulars *given;
    const struct fm_check *check; /* the one that is running */
    int64_t now;
    int64_t wait; /* until the call's turn or, if refused, until a retry could pass; 0 if unknown */
    double warm_limit;
    bool resumed; /* this check was passed before the call queued, and is only counted now */
    struct taken {
        int64_t at; /* 0 unless the check took from its gate or its quota */
        uint64_t before;
        struct fm_quota quota;
    } taken[FM_MOST_CHECKS];
};

/* ---- What a call holds ---- */

static struct fm_admission *admission_of(Entry *entry)
{
    if (!entry->admission) {
        if (!(entry->admission = PyMem_Calloc(1, sizeof *entry->admission)))
            return (void *)PyErr_NoMemory();
        entry->admission->fork_count = fm_this_fork();
    }
    return entry->admission;
}

static enum verdict keep_claim(Entry *entry, struct fm_claim claim)
{
    if (!claim.word)
        return PASS;
    struct fm_admission *admission = admission_of(entry);
    struct fm_claim *claims =
        admission ? PyMem_Realloc(admission->claims, (admission->claim_count + 1) * sizeof claim) : NULL;
    if (!claims) {
        fm_release(claim);
        PyErr_NoMemory();
        return RAISED;
    }
    claims[admission->claim_count++] = claim;
    admission->claims = claims;
    return PASS;
}

static void release_claims(struct fm_admission *admission)
{
    while (admission && admission->claim_count)
        fm_release(admission->claims[--admission->claim_count]);
}

int fm_admission_end(Entry *entry, const char *outcome, int64_t elapsed)
{
    struct fm_admission *admission = entry->admission;
    entry->admission = NULL;
    int result = 0;
    if (admission->fork_count == *fm_fork_count) {
        release_claims(admission);
        PyObject *type, *value, *trace;
        PyErr_Fetch(&type, &value, &trace);
        for (Py_ssize_t i = admission->on_exit ? PyList_GET_SIZE(admission->on_exit) : 0; i-- && !result;) {
            PyObject *done = PyObject_CallFunction(
                PyList_GET_ITEM(admission->on_exit, i), "sdOO", outcome, (double)elapsed / 1e9,
                entry->failed ? Py_True : Py_False, entry->response_code ? entry->response_code : Py_None);
            result = done ? 0 : -1;
            Py_XDECREF(done);
        }
        if (type)
            PyErr_Restore(type, value, trace);
    }
    Py_XDECREF(admission->on_exit);
    Py_XDECREF(admission->args);
    Py_XDECREF(admission->waiting);
    PyMem_Free(admission->claims);
    PyMem_Free(admission);
    return result;
}

/* ---- The checks ---- */

static enum verdict refuse_if(PyObject *condition)
{
    PyObject *answer = condition == Py_None ? Py_NewRef(Py_True) : PyObject_CallNoArgs(condition);
    enum verdict verdict = !answer ? RAISED : answer == Py_True ? REFUSE : PASS;
    Py_XDECREF(answer);
    return verdict;
}

/* A rule that relates to another resource does not apply until that one has been entered. */
static bool is_dormant(const struct run *run, const struct fm_check *check)
{
    struct fm_name name;
    if (!PyUnicode_Check(check->helper))
        return false;
    if (!fm_encode(check->helper, FM_NAME_BYTES, &name)) {
        PyErr_Clear();
        return false;
    }
    void *resource = fm_find(run->segment, (struct fm_key){FM_RESOURCE, NULL, fm_text_of(&name)});
    return !fm_touch(run->segment, resource, fm_stamp(run->segment, fm_now(run->segment), 0));
}

static uint64_t window_of(struct run *run, struct fm_state *state)
{
    struct fm_tally tally = fm_gate_read(run->segment, (struct fm_gate){state, false}, &run->now);
    return tally.previous + tally.current;
}

static inline enum verdict check_gate(struct run *run, const struct fm_check *check, struct taken *taken)
{
    uint64_t count = run->entry->count;
    double limit = run->resumed ? INFINITY : check->limit == FM_WARM_LIMIT ? run->warm_limit : check->limit;
    if (check->source == FM_TAKES) {
        struct fm_gate gate = {check->state[0], check->whole_seconds};
        if (fm_gate_take(run->segment, gate, &run->now, count, limit, &taken->before)) {
            taken->at = run->now;
            return PASS;
        }
    } else {
        uint64_t used = check->source == FM_READS ? window_of(run, check->state[0]) : run->taken[check->source].before;
        if ((double)(used + count) <= limit || (!used && is_dormant(run, check)))
            return PASS;
    }
    run->wait = (double)count <= limit ? FM_SECOND - run->now % FM_HALF_SECOND : 0;
    return REFUSE;
}

static enum verdict take_permit(struct run *run, struct fm_state *pool, double others_allowed)
{
    struct fm_claim claim = {0};
    uint32_t owner = fm_owner(&run->binding->attachment->seat);
    if (pool ? !fm_permit_take(run->segment, pool, owner, others_allowed, &claim) : !(others_allowed >= 0))
        return REFUSE;
    if (!claim.word)
        fm_note(run->segment, FM_TROUBLE_RULE_NOT_ENFORCED, 1);
    return keep_claim(run->entry, claim);
}

static uint64_t in_flight(struct run *run, const struct fm_check *check)
{
    fm_permits_heal(run->segment, check->state[0]);
    return fm_permits_out(run->segment, check->state[0]) + fm_elders(run->segment, check);
}

static enum verdict check_permits(struct run *run, const struct fm_check *check)
{
    /* A batch takes one permit, but a flow rule wants room for all of it. */
    double others_allowed = check->limit - (check->number[0] ? (double)run->entry->count : 0);
    if (check->source == FM_TAKES)
        return take_permit(run, check->state[0], others_allowed - (double)fm_elders(run->segment, check));
    uint64_t others = in_flight(run, check);
    return (double)others <= others_allowed || (!others && is_dormant(run, check)) ? PASS : REFUSE;
}

static int64_t nanoseconds(double amount)
{
    return amount < 1e18 ? (int64_t)amount : INT64_C(1000000000000000000);
}

static enum verdict take_turn(struct run *run, fm_atomic64 *latest, int64_t cost, int64_t longest)
{
    int64_t wait;
    if (run->check->is_dry)
        return fm_queue_join(latest, run->now, cost, longest, &wait) ? PASS : REFUSE;
    if (!fm_queue_join(latest, run->now, cost, 0, &wait)) {
        /* Only ask whether this thread may wait when it has to, and before taking a place. */
        PyObject *may_wait = wait > longest ? Py_NewRef(Py_False)
                                            : PyObject_CallFunction(fm_here()->hooks.may_wait, "O",
                                                                    run->entry->awaits ? Py_True : Py_False);
        if (!may_wait)
            return RAISED;
        longest = may_wait == Py_True || wait > longest ? longest : 0;
        Py_DECREF(may_wait);
        if (!fm_queue_join(latest, run->now = fm_now(run->segment), cost, longest, &wait)) {
            run->wait = wait - (longest > 0 ? longest : 0);
            return REFUSE;
        }
    }
    run->wait = wait > run->wait ? wait : run->wait;
    return run->wait ? WAIT : PASS;
}

static enum verdict check_queue(struct run *run, const struct fm_check *check)
{
    double rate = check->limit == FM_WARM_LIMIT ? run->warm_limit : check->limit, unit = check->number[1];
    if (!run->entry->count || is_dormant(run, check))
        return PASS;
    if (!(rate > 0))
        return REFUSE;
    double cost = floor(1e9 / unit * (double)run->entry->count / rate + 0.5) * unit;
    return take_turn(run, &check->state[0]->word, nanoseconds(cost), nanoseconds(check->number[0] * 1e6));
}

static enum verdict check_slowness(struct run *run, const struct fm_check *check)
{
    uint64_t finished = window_of(run, check->state[0]), milliseconds = window_of(run, check->state[1]);
    return finished && (double)milliseconds / (double)finished > check->limit ? REFUSE : PASS;
}

/* Under load, admit only as many as the best recent rate and the shortest recent time imply. */
static enum verdict check_crowding(struct run *run, const struct fm_check *check)
{
    enum verdict verdict = refuse_if(check->helper);
    if (verdict != REFUSE)
        return verdict;
    struct fm_tally finished = fm_gate_read(run->segment, (struct fm_gate){check->state[1], false}, &run->now);
    struct fm_tally quickness = fm_gate_read(run->segment, (struct fm_gate){check->state[2], false}, &run->now);
    double best_rate = 2 * fmax(1, fmax((double)finished.previous, (double)finished.current));
    double shortest = fmax(1, LONGEST_SHORTEST_MS - fmax((double)quickness.previous, (double)quickness.current));
    double others = (double)in_flight(run, check) - (check->source >= 0);
    return others > 1 && others > best_rate * shortest / 1000 ? REFUSE : PASS;
}

static enum verdict check_breaker(struct run *run, const struct fm_check *check)
{
    struct fm_claim probe = {0};
    uint32_t owner = fm_owner(&run->binding->attachment->seat);
    return fm_breaker_admit(run->segment, check->state[0], run->now, owner, &probe, &run->wait)
               ? keep_claim(run->entry, probe)
               : REFUSE;
}

static inline PyObject *key_for(const struct run *run, const struct fm_check *check)
{
    return check->number[0] ? run->given->key : NULL;
}

/* A retry has to pass the quotas that come later too. */
static bool add_later_waits(struct run *run, const struct fm_check *check, struct fm_balance *balance)
{
    const struct fm_plan *plan = run->binding->plan;
    struct fm_quota quota;
    while (++check < plan->check + plan->count) {
        if (check->op != FM_OP_QUOTA || check->is_dry)
            continue;
        if (!fm_quota_of(run->segment, check->helper, key_for(run, check), run->given->request, &run->now, &quota))
            return false;
        fm_quota_look(run->segment, &quota, (uint32_t)run->entry->count, run->now, balance);
    }
    return true;
}

static inline enum verdict check_quota(struct run *run, const struct fm_check *check, PyObject *key,
                                       struct taken *taken)
{
    struct fm_balance unshown = {0}, *balance = check->number[1] ? &run->entry->balance : &unshown;
    if (!fm_quota_of(run->segment, check->helper, key, run->given->request, &run->now, &taken->quota))
        return RAISED;
    if (fm_quota_spend(run->segment, check->helper, &taken->quota, (uint32_t)run->entry->count, run->now, balance)) {
        taken->at = run->now;
        return PASS;
    }
    if (balance != &unshown && !add_later_waits(run, check, balance))
        return RAISED;
    run->wait = balance->free_in;
    return REFUSE;
}

/* A value that cannot be made into text is not limited; only an interruption gets out. */
static enum verdict pass_unless_interrupted(void)
{
    if (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_Exception))
        return RAISED;
    PyErr_Clear();
    return PASS;
}

/* The stamp of a value that is like a new one after so many seconds. */
static uint32_t needed_for(const struct fm_segment *segment, double seconds)
{
    return fm_stamp(segment, fm_now(segment), (uint32_t)fmin(seconds + 2, FM_FOREVER));
}

static enum verdict check_value(struct run *run, const struct fm_check *check, PyObject *value)
{
    if (check->op == FM_OP_VALUE_QUOTA)
        return value == Py_None ? PASS : check_quota(run, check, value, &(struct taken){0});
    struct fm_name name;
    PyObject *text = value == Py_None ? NULL : PyObject_Str(value);
    PyObject *own_limit = text ? PyDict_GetItemWithError(check->helper, text) : NULL;
    bool encoded = text && !PyErr_Occurred() && fm_encode(text, FM_NAME_BYTES, &name);
    Py_XDECREF(text);
    if (!encoded)
        return pass_unless_interrupted();
    const struct fm_segment *segment = run->segment;
    double limit = own_limit ? PyFloat_AsDouble(own_limit) : check->limit, count = (double)run->entry->count;
    struct fm_value key = {check->rule_hash, fm_hash(fm_text_of(&name), (uint64_t)segment->settings.clock_offset)};
    if (check->op == FM_OP_VALUE_PERMITS)
        return take_permit(run, fm_value_pool(segment, key, needed_for(segment, 0)), limit - 1);
    if (!(limit > 0))
        return REFUSE;

    double seconds = check->number[1];
    int64_t duration_ms = (int64_t)seconds * 1000, wait = 0;
    if (check->op == FM_OP_VALUE_QUEUE) {
        double longest_ms = check->number[2], until_free = longest_ms / 1000 + seconds * fmax(1, count / limit);
        fm_pair *turns = fm_value_pair(segment, key, needed_for(segment, until_free), run->now);
        int64_t cost = nanoseconds(floor((double)duration_ms * count / limit + 0.5) * 1e6);
        return turns ? take_turn(run, &turns->low, cost, nanoseconds(longest_ms * 1e6) - 1) : PASS;
    }
    double burst = check->number[2], until_full = seconds * (limit + burst) / limit;
    fm_pair *bucket = fm_value_pair(segment, key, needed_for(segment, until_full), run->now);
    if (bucket ? fm_tokens_take(bucket, run->now, run->entry->count, limit, burst, duration_ms, &wait)
               : count <= limit + burst)
        return PASS;
    run->wait = wait;
    return REFUSE;
}

static enum verdict check_parameter(struct run *run, const struct fm_check *check)
{
    PyObject *args = run->given->args, *value = args ? PySequence_GetItem(args, (Py_ssize_t)check->number[0]) : NULL;
    bool is_many = value && (PyList_Check(value) || PyTuple_Check(value) || PyAnySet_Check(value));
    if (is_many && check->op == FM_OP_VALUE_PERMITS) { /* or a value given twice would be in its own way */
        PyObject *distinct = PySet_New(value);
        if (distinct)
            Py_SETREF(value, distinct);
        PyErr_Clear();
    }
    PyObject *values = !value ? NULL : is_many ? PySequence_Tuple(value) : PyTuple_Pack(1, value);
    Py_XDECREF(value);
    if (!values)
        return pass_unless_interrupted();
    enum verdict verdict = PyTuple_GET_SIZE(values) > MOST_VALUES ? REFUSE : PASS;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(values) && (verdict == PASS || verdict == WAIT); i++)
        verdict = check_value(run, check, PyTuple_GET_ITEM(values, i));
    Py_DECREF(values);
    return verdict == PASS && run->wait ? WAIT : verdict;
}

static enum verdict check_slot(struct run *run, const struct fm_check *check)
{
    struct fm_admission *admission = admission_of(run->entry);
    if (!admission || (!admission->on_exit && !(admission->on_exit = PyList_New(0))))
        return RAISED;
    fm_track(&run->entry->head);
    PyObject *args = run->given->args ? run->given->args : Py_None;
    PyObject *on_exit = PyObject_CallFunction(check->helper, "KO", run->entry->count, args);
    bool kept = on_exit && (on_exit == Py_None || !PyList_Append(admission->on_exit, on_exit));
    Py_XDECREF(on_exit);
    run->now = fm_now(run->segment);
    return kept ? PASS : RAISED;
}

static inline enum verdict run_check(struct run *run, const struct fm_check *check, struct taken *taken)
{
    if (check->op == FM_OP_GATE)
        return check_gate(run, check, taken);
    if (run->resumed && check->op != FM_OP_VALUE_PERMITS && (check->op != FM_OP_PERMITS || check->source != FM_TAKES))
        return PASS;
    switch (check->op) {
    case FM_OP_REFUSE:
        return refuse_if(check->helper);
    case FM_OP_PERMITS:
        return check_permits(run, check);
    case FM_OP_WARM: {
        uint64_t previous = fm_gate_read(run->segment, (struct fm_gate){check->state[0], true}, &run->now).previous;
        bool dormant = is_dormant(run, check);
        run->warm_limit = dormant ? INFINITY
                                  : fm_warm_limit(check->state[1], run->now, previous, check->limit, check->number[0]);
        return PASS;
    }
    case FM_OP_QUEUE:
        return check_queue(run, check);
    case FM_OP_SLOW:
        return check_slowness(run, check);
    case FM_OP_CROWDED:
        return check_crowding(run, check);
    case FM_OP_BREAKER:
        return check_breaker(run, check);
    case FM_OP_VALUE_TOKENS:
    case FM_OP_VALUE_QUEUE:
    case FM_OP_VALUE_PERMITS:
    case FM_OP_VALUE_QUOTA:
        return check_parameter(run, check);
    case FM_OP_QUOTA:
        return check_quota(run, check, key_for(run, check), taken);
    case FM_OP_SLOT:
        return check_slot(run, check);
    default:
        return PASS;
    }
}

/* ---- The outcome ---- */

static bool count_refusal(const struct run *run, const struct fm_check *check)
{
    PyObject *counted = PyObject_CallFunction(check->count_refusal, "K", run->entry->count);
    Py_XDECREF(counted);
    return counted;
}

static void raise_blocked(const struct run *run, const struct fm_check *check)
{
    if (!count_refusal(run, check))
        return;
    PyObject *retry_after = run->wait > 0 ? PyFloat_FromDouble((double)run->wait / 1e9) : Py_NewRef(Py_None);
    PyObject *blocked = PyObject_CallFunction(fm_here()->blocked_error, "OONN", check->kind, run->binding->key.resource,
                                              PyDict_Copy(check->rule), retry_after);
    const struct fm_balance *balance = check->op == FM_OP_QUOTA && check->number[1] ? &run->entry->balance
                                                                                    : &(struct fm_balance){0};
    PyObject *standing = blocked ? fm_balance_row(balance) : NULL;
    if (standing && (standing == Py_None || !PyObject_SetAttrString(blocked, "_standing", standing)))
        PyErr_SetObject(fm_here()->blocked_error, blocked);
    Py_XDECREF(standing);
    Py_XDECREF(blocked);
}

/* The pending error is a Blocked, from a rule or from a user's slot. */
static void count_blocked(const struct run *run)
{
    PyObject *type, *blocked, *trace;
    PyErr_Fetch(&type, &blocked, &trace);
    PyErr_NormalizeException(&type, &blocked, &trace);
    PyObject *kind = PyObject_GetAttrString(blocked, "kind");
    struct fm_name name;
    if (!kind || !PyUnicode_Check(kind) || !fm_encode(kind, FM_CODE_BYTES, &name))
        name.length = 0;
    Py_XDECREF(kind);
    PyErr_Restore(type, blocked, trace);

    fm_binding_advance(run->binding, run->now);
    fm_add(fm_refusals_for(run->segment, run->binding->series, fm_text_of(&name)), run->entry->count);
    if (run->binding->overflowed)
        fm_note(run->segment, FM_TROUBLE_SERIES_OVERFLOW, 0);
}

static int stop(struct run *run, enum verdict verdict, int position)
{
    Entry *entry = run->entry;
    const struct fm_check *checks = run->binding->plan->check;
    for (int i = 0; i < position; i++) {
        const struct taken *taken = &run->taken[i];
        if (taken->at && checks[i].op == FM_OP_GATE)
            fm_gate_refund((struct fm_gate){checks[i].state[0], checks[i].whole_seconds}, taken->at, entry->count);
        else if (taken->at && verdict != WAIT)
            fm_quota_refund(run->segment, &taken->quota, (uint32_t)entry->count, taken->at);
    }
    release_claims(entry->admission);

    /* A call that queues holds nothing meanwhile but its quotas. It takes its permits again, and is counted, when it
     * wakes. */
    struct fm_admission *admission = verdict == WAIT ? admission_of(entry) : NULL;
    if (admission) {
        Py_XSETREF(admission->waiting, (Binding *)Py_NewRef(run->binding));
        Py_XSETREF(admission->args, Py_XNewRef(run->given->args));
        fm_track(&entry->head);
        admission->wake_at = run->now + run->wait;
        admission->passed = position + 1;
        return 0;
    }
    if (verdict == REFUSE)
        raise_blocked(run, &checks[position]);
    bool blocked = PyErr_ExceptionMatches(fm_here()->blocked_error);
    if (blocked)
        count_blocked(run);
    if (entry->admission)
        fm_admission_end(entry, blocked ? "blocked" : "abandoned", 0);
    return -1;
}

int fm_chain_enter(Entry *entry, Binding *binding, const struct fm_particulars *given, int64_t *now)
{
    struct run run; /* not zeroed: `taken` is large, and filled in as far as the call gets */
    run.entry = entry;
    run.binding = binding;
    run.segment = &binding->attachment->segment->core;
    run.given = given;
    run.now = *now;
    run.wait = 0;
    run.warm_limit = INFINITY;
    int passed = entry->admission ? entry->admission->passed : 0;
    const struct fm_plan *plan = binding->plan;
    for (int i = 0; i < plan->count; i++) {
        run.resumed = i < passed;
        run.check = &plan->check[i];
        run.taken[i].at = 0;
        run.taken[i].before = 0;
        enum verdict verdict = run_check(&run, run.check, &run.taken[i]);
        if (fm_unlikely(verdict == REFUSE) && run.check->is_dry) {
            run.wait = 0;
            verdict = count_refusal(&run, run.check) ? PASS : RAISED;
        }
        if (fm_unlikely(verdict != PASS))
            return stop(&run, verdict, i);
    }
    *now = run.now;
    return 1;
}

static void observe_time(const struct fm_segment *segment, const struct fm_check *check, uint64_t count,
                         int64_t elapsed)
{
    int64_t now = fm_now(segment);
    uint64_t milliseconds = (uint64_t)((elapsed + FM_MILLISECOND / 2) / FM_MILLISECOND), before;
    fm_gate_take(segment, (struct fm_gate){check->state[0], false}, &now, count, INFINITY, &before);
    fm_gate_take(segment, (struct fm_gate){check->state[1], false}, &now, milliseconds, INFINITY, &before);
    /* A gate only rises, so it keeps how far the shortest time is below the longest that counts. */
    if (milliseconds < LONGEST_SHORTEST_MS)
        fm_gate_raise(segment, (struct fm_gate){check->state[2], false}, &now,
                      (struct fm_tally){0, LONGEST_SHORTEST_MS - milliseconds});
}

void fm_chain_exit(const Entry *entry, const Binding *binding, int64_t elapsed)
{
    const struct fm_segment *segment = &binding->attachment->segment->core;
    for (int i = 0; i < binding->plan->count; i++) {
        const struct fm_check *check = &binding->plan->check[i];
        const double *number = check->number;
        if (check->op == FM_OP_SLOW) {
            observe_time(segment, check, entry->count, elapsed);
        } else if (check->op == FM_OP_BREAKER) {
            struct fm_breaker_rule rule = {(enum fm_breaker_grade)number[0], check->limit, (int64_t)number[1],
                                           (int64_t)number[2], (uint64_t)number[3]};
            bool bad = rule.grade == FM_SLOW_RATIO ? (double)(elapsed / FM_MILLISECOND) > number[4] : entry->failed;
            /* Cancelled in time proves nothing. If it was the probe, its claim hands the turn to the next call. */
            if (bad || !entry->cancelled)
                fm_breaker_observe(segment, check->state[0], &rule, bad);
        }
    }
}
