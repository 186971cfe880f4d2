/* Turn the checks that Python planned for a series (_rules/checks.py) into addresses and numbers. */
#include "python/limits/plan.h"
#include "python/limits/quotas.h"
#include "python/reading/rows.h"
#include "core/calls/nodes.h"
#include "core/limits/controls.h"
#include "core/limits/gates.h"
#include "core/limits/states.h"

#include <math.h>

/* A call between taking its permit and being counted hides an elder, so one look does not rule them out. */
#define ELDER_LOOKS 4

/* A state that is like a new one is kept for this many seconds, only to spare planning again. */
#define LINGER 60
#define LONGEST_WINDOW 3 /* seconds that a gate looks back, rounded up */

struct state_spec {
    unsigned long long salt, pooled_salt, fingerprint;
    int measure;
    double seconds;
    struct fm_name resource, context, origin;
    struct fm_node_filter node;
};

static bool read_filter(PyObject *name, struct fm_name *bytes, struct fm_text *text)
{
    *text = (struct fm_text){0};
    if (name == Py_None)
        return true;
    if (!PyUnicode_Check(name))
        return PyErr_Format(PyExc_TypeError, "expected a name, not %R", name);
    if (!fm_encode(name, FM_NAME_BYTES, bytes))
        return false;
    *text = fm_text_of(bytes);
    return true;
}

static bool read_state_spec(PyObject *tuple, struct state_spec *spec)
{
    PyObject *resource, *context, *origin;
    return PyArg_ParseTuple(tuple, "KUKKiOOd", &spec->salt, &resource, &spec->pooled_salt, &spec->fingerprint,
                            &spec->measure, &context, &origin, &spec->seconds) &&
           read_filter(resource, &spec->resource, &spec->node.resource) &&
           read_filter(context, &spec->context, &spec->node.context) &&
           read_filter(origin, &spec->origin, &spec->node.origin);
}

/* A gate counts only while some rule reads it, so after a change it catches up with the rings. */
static void catch_up(const struct fm_segment *segment, struct fm_state *state, const struct state_spec *spec)
{
    struct fm_gate gate = {state, spec->measure == FM_MEASURE_PASSED_BY_SECOND};
    enum fm_field field = spec->measure == FM_MEASURE_FINISHED       ? FM_FINISHED
                          : spec->measure == FM_MEASURE_MILLISECONDS ? FM_MICROSECONDS
                                                                     : FM_PASSED;
    uint64_t unit = field == FM_MICROSECONDS ? 1000 : 1;
    int64_t now = fm_now(segment);
    /* Both buckets first: calls that pass between the two sums must not be taken for old ones. */
    uint64_t both = fm_node_window(segment, &spec->node, now, gate.whole_seconds, 2).field[field] / unit;
    uint64_t current = fm_node_window(segment, &spec->node, now, gate.whole_seconds, 1).field[field] / unit;
    fm_gate_raise(segment, gate, &now, (struct fm_tally){both > current ? both - current : 0, current});
}

static void follow_the_rules(Attachment *attachment, struct fm_state *state, const struct state_spec *spec)
{
    const struct fm_segment *segment = &attachment->segment->core;
    if (spec->measure == FM_MEASURE_OWN || fm_load(&state->rules_version) == attachment->rules_version)
        return;
    /* A pool's word is set while calls older than its rule, which hold no permit, may be running. */
    if (spec->measure == FM_MEASURE_IN_FLIGHT)
        atomic_store(&state->word, ELDER_LOOKS);
    else if (spec->measure != FM_MEASURE_SHORTEST &&
             fm_now(segment) < attachment->rules_since + LONGEST_WINDOW * FM_SECOND)
        catch_up(segment, state, spec);
    atomic_store(&state->rules_version, attachment->rules_version);
}

static void find_state(Attachment *attachment, struct fm_plan *plan, struct fm_check *check, int position,
                       const struct state_spec *spec)
{
    const struct fm_segment *segment = &attachment->segment->core;
    uint32_t retire_after = fm_load(&segment->header->retire_after);
    /* A breaker shows in /metrics, so it stays as long as a series does. */
    double idle = check->op == FM_OP_BREAKER ? retire_after : fmin(retire_after, LINGER);
    uint32_t seconds = (uint32_t)fmin(spec->seconds + fmax(idle, LONGEST_WINDOW), FM_FOREVER);
    uint32_t stamp = fm_stamp(segment, fm_now(segment), seconds);
    unsigned flags = check->op == FM_OP_BREAKER              ? FM_IS_BREAKER
                     : spec->measure == FM_MEASURE_IN_FLIGHT ? FM_IS_POOL
                                                             : 0;
    struct fm_state_name name = {spec->salt, spec->fingerprint, spec->node.resource};
    struct fm_state *state = fm_state_for(segment, name, flags, stamp, spec->pooled_salt);
    plan->lacks_room |= !state;
    /* States named by callers can be flooded. Past their share they are pooled, and the rule still applies. */
    if (!state && spec->pooled_salt) {
        name = (struct fm_state_name){spec->pooled_salt, spec->fingerprint, FM_TEXT(FM_OVERFLOW)};
        plan->is_pooled |= (state = fm_state_for(segment, name, flags, stamp, false)) != NULL;
    }
    if (state)
        follow_the_rules(attachment, state, spec);
    check->state[position] = state;
    check->kept[position].ref = fm_ref(segment, state);
    check->kept[position].seconds = seconds;
}

bool fm_plan_renew(Attachment *attachment, struct fm_plan *plan)
{
    const struct fm_segment *segment = &attachment->segment->core;
    int64_t now = fm_now(segment);
    for (const struct fm_check *check = plan->check; check < plan->check + plan->count; check++)
        for (int i = 0; i < FM_CHECK_STATES && check->state[i]; i++)
            if (!fm_touch(segment, fm_follow(segment, check->kept[i].ref, FM_STATE, NULL),
                          fm_stamp(segment, now, check->kept[i].seconds)))
                return false;
    if (plan->is_partial)
        fm_note(segment, FM_TROUBLE_RULE_NOT_ENFORCED, 1);
    if (plan->is_pooled)
        fm_note(segment, FM_TROUBLE_LIMITS_POOLED, 1);
    plan->fresh_until = now + FM_HALF_SECOND;
    plan->sweeps = attachment->seat.sweeps;
    return true;
}

uint64_t fm_elders(const struct fm_segment *segment, const struct fm_check *check)
{
    struct fm_state *pool = check->state[0];
    struct state_spec spec;
    uint64_t looks = fm_load(&pool->word);
    if (!looks)
        return 0;
    if (!read_state_spec(PyTuple_GET_ITEM(check->states, 0), &spec)) {
        PyErr_Clear();
        return 0;
    }
    uint64_t before = fm_permits_out(segment, pool), in_flight = fm_node_in_flight(segment, &spec.node);
    uint64_t after = fm_permits_out(segment, pool), with_permits = before > after ? before : after;
    if (in_flight > with_permits)
        return in_flight - with_permits;
    if (!in_flight || fm_may_probe(pool))
        fm_cas(&pool->word, &looks, in_flight ? looks - 1 : 0);
    return 0;
}

/* A limit that admits nobody needs no memory. Any other is left out. */
static void do_without_state(struct fm_plan *plan, struct fm_check *check)
{
    bool is_limit = check->op == FM_OP_GATE || check->op == FM_OP_PERMITS || check->op == FM_OP_QUEUE;
    bool refuses_all = is_limit && check->limit == 0 && check->helper == Py_None;
    check->op = refuses_all ? FM_OP_REFUSE : FM_OP_NOTHING;
    plan->is_partial |= !refuses_all;
}

static bool compile_check(Attachment *attachment, struct fm_plan *plan, PyObject *tuple, int position)
{
    struct fm_check *check = &plan->check[position];
    double *number = check->number;
    int is_dry;
    if (!PyArg_ParseTuple(tuple, "iUOO!d(ddddd)iOpO", &check->op, &check->kind, &check->rule, &PyTuple_Type,
                          &check->states, &check->limit, number, number + 1, number + 2, number + 3, number + 4,
                          &check->source, &check->helper, &is_dry, &check->count_refusal) ||
        ((check->op == FM_OP_QUOTA || check->op == FM_OP_VALUE_QUOTA) && !fm_are_terms(check->helper)))
        return false;
    check->is_dry = is_dry;
    if (check->source >= position || PyTuple_GET_SIZE(check->states) > FM_CHECK_STATES)
        return PyErr_Format(PyExc_ValueError, "cannot run %R", tuple);
    bool has_states = true;
    for (int i = 0; i < PyTuple_GET_SIZE(check->states); i++) {
        struct state_spec spec;
        if (!read_state_spec(PyTuple_GET_ITEM(check->states, i), &spec))
            return false;
        if (check->op >= FM_OP_VALUE_TOKENS && check->op <= FM_OP_VALUE_PERMITS) {
            check->rule_hash = fm_hash(spec.node.resource, spec.salt + 2 * spec.fingerprint);
            continue;
        }
        find_state(attachment, plan, check, i, &spec);
        has_states &= check->state[i] != NULL;
        if (!i)
            check->whole_seconds = spec.measure == FM_MEASURE_PASSED_BY_SECOND;
    }
    if (!has_states)
        do_without_state(plan, check);
    return true;
}

bool fm_plan_compile(Attachment *attachment, const struct fm_call_key *key, PyObject *planner, struct fm_plan **made)
{
    PyObject *checks = PyObject_CallFunctionObjArgs(planner, key->context, key->resource, key->origin,
                                                    key->request_code, key->inbound ? Py_True : Py_False, NULL);
    if (!checks)
        return false;
    Py_ssize_t count = PyTuple_Check(checks) ? PyTuple_GET_SIZE(checks) : 0;
    bool is_too_long = count > FM_MOST_CHECKS;
    count = is_too_long ? FM_MOST_CHECKS : count;
    struct fm_plan *plan = count ? PyMem_Calloc(1, sizeof *plan + (size_t)count * sizeof plan->check[0]) : NULL;
    if (!plan) {
        Py_DECREF(checks);
        return !count || PyErr_NoMemory();
    }
    plan->source = checks;
    plan->is_partial = is_too_long;
    *made = plan;
    for (; plan->count < count; plan->count++) {
        struct fm_check *check = &plan->check[plan->count];
        if (!compile_check(attachment, plan, PyTuple_GET_ITEM(checks, plan->count), plan->count))
            return false;
        plan->watches_exits |= check->op == FM_OP_BREAKER || check->op == FM_OP_SLOW;
    }
    fm_plan_renew(attachment, plan);
    return true;
}

int fm_same_point(const struct fm_plan *old, int passed, const struct fm_plan *plan)
{
    /* It has had its turn, so only the breakers are left, and the slots that it has not been through. */
    int slots = 0, point = 0;
    for (int i = 0; i < passed; i++)
        slots += old->check[i].op == FM_OP_SLOT;
    while (plan && point < plan->count && plan->check[point].op != FM_OP_BREAKER &&
           (plan->check[point].op != FM_OP_SLOT || slots-- > 0))
        point++;
    return point;
}

static PyObject *node_figures(PyObject *module, PyObject *resource)
{
    struct fm_name name;
    struct fm_node_filter node = {0};
    struct fm_window second = {{0}}, minute = {{0}};
    uint64_t in_flight = 0;
    int64_t now;
    int outcome;
    if (!read_filter(resource, &name, &node.resource))
        return NULL;
    FM_LOCK
    if ((outcome = fm_attached(&now)) > 0) {
        Attachment *attachment = fm_here()->attachment;
        const struct fm_segment *segment = &attachment->segment->core;
        fm_atomic64 *visit = fm_begin_visit(attachment);
        second = fm_node_window(segment, &node, now, false, 2);
        minute = fm_node_window(segment, &node, now, true, 60);
        in_flight = fm_node_in_flight(segment, &node);
        fm_end_visit(attachment, visit);
    }
    FM_UNLOCK
    return outcome < 0 ? NULL : Py_BuildValue("KNN", in_flight, fm_window_row(&second), fm_window_row(&minute));
}

PyMethodDef fm_plan_functions[] = {{"node_figures", node_figures, METH_O, NULL}, {0}};
