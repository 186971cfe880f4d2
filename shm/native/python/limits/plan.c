/* Turn the checks that Python planned for a series (_rules/checks.py) into addresses and numbers. */
#include "python/limits/plan.h"
#include "python/reading/reading.h"
#include "core/calls/nodes.h"
#include "core/limits/controls.h"
#include "core/limits/gates.h"

/* A call between taking its permit and being counted hides an elder, so one look does not rule them out. */
#define ELDER_LOOKS 4

struct state_spec {
    unsigned long long salt, pooled_salt, fingerprint;
    int measure;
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
    return PyArg_ParseTuple(tuple, "KUKKiOO", &spec->salt, &resource, &spec->pooled_salt, &spec->fingerprint,
                            &spec->measure, &context, &origin) &&
           read_filter(resource, &spec->resource, &spec->node.resource) &&
           read_filter(context, &spec->context, &spec->node.context) &&
           read_filter(origin, &spec->origin, &spec->node.origin);
}

static struct fm_state *state_named(Attachment *attachment, uint64_t salt, struct fm_text name, uint32_t limit)
{
    const struct fm_segment *segment = &attachment->segment->core;
    char key[sizeof salt + FM_NAME_BYTES];
    memcpy(key, &salt, sizeof salt);
    memcpy(key + sizeof salt, name.bytes, name.length);
    return fm_intern(segment, &attachment->spares, (struct fm_key){FM_STATE, 0, {key, sizeof salt + name.length}},
                     &segment->header->states, limit);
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

static struct fm_state *find_state(Attachment *attachment, const struct state_spec *spec)
{
    const struct fm_segment *segment = &attachment->segment->core;
    /* States named by callers can be flooded. Past their share they are pooled, and the rule still applies. */
    uint32_t most = FM_LEAST_STATES + segment->settings.max_series;
    struct fm_state *state =
        state_named(attachment, spec->salt, spec->node.resource, spec->pooled_salt ? most / 4 * 3 : most);
    if (!state && spec->pooled_salt)
        state = state_named(attachment, spec->pooled_salt, FM_TEXT(FM_OVERFLOW), most);
    if (!state)
        return NULL;
    if (spec->measure == FM_MEASURE_OWN) {
        fm_state_adopt(state, spec->fingerprint);
    } else if (fm_load(&state->fingerprint) != attachment->rules_version) {
        if (spec->measure == FM_MEASURE_IN_FLIGHT)
            atomic_store(&state->word[FM_MAY_HAVE_ELDERS], ELDER_LOOKS);
        else if (spec->measure != FM_MEASURE_SHORTEST)
            catch_up(segment, state, spec);
        atomic_store(&state->fingerprint, attachment->rules_version);
    }
    return state;
}

uint64_t fm_elders(const struct fm_segment *segment, const struct fm_check *check)
{
    struct fm_state *pool = check->state[0];
    struct state_spec spec;
    uint64_t looks = fm_load(&pool->word[FM_MAY_HAVE_ELDERS]);
    if (!looks)
        return 0;
    if (!read_state_spec(PyTuple_GET_ITEM(check->states, 0), &spec)) {
        PyErr_Clear();
        return 0;
    }
    uint64_t before = fm_permits_out(segment, pool, 0), in_flight = fm_node_in_flight(segment, &spec.node);
    uint64_t after = fm_permits_out(segment, pool, 0), with_permits = before > after ? before : after;
    if (in_flight > with_permits)
        return in_flight - with_permits;
    if (!in_flight || fm_may_probe(pool))
        fm_cas(&pool->word[FM_MAY_HAVE_ELDERS], &looks, in_flight ? looks - 1 : 0);
    return 0;
}

static bool compile_check(Attachment *attachment, PyObject *tuple, struct fm_check *check, int position)
{
    double *number = check->number;
    if (!PyArg_ParseTuple(tuple, "iUOO!d(ddddd)iO", &check->op, &check->kind, &check->rule, &PyTuple_Type,
                          &check->states, &check->limit, number, number + 1, number + 2, number + 3, number + 4,
                          &check->source, &check->helper))
        return false;
    if (check->source >= position || PyTuple_GET_SIZE(check->states) > FM_CHECK_STATES)
        return PyErr_Format(PyExc_ValueError, "cannot run %R", tuple);
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(check->states); i++) {
        struct state_spec spec;
        if (!read_state_spec(PyTuple_GET_ITEM(check->states, i), &spec))
            return false;
        if (!(check->state[i] = find_state(attachment, &spec)))
            check->op = FM_OP_NOTHING;
        if (!i)
            check->whole_seconds = spec.measure == FM_MEASURE_PASSED_BY_SECOND;
    }
    return true;
}

bool fm_plan_compile(Attachment *attachment, const struct fm_call_key *key, PyObject *planner, struct fm_plan **made)
{
    PyObject *checks = PyObject_CallFunctionObjArgs(planner, key->context, key->resource, key->origin,
                                                    key->request_code, key->inbound ? Py_True : Py_False, NULL);
    if (!checks)
        return false;
    Py_ssize_t count = PyTuple_Check(checks) ? PyTuple_GET_SIZE(checks) : 0;
    count = count < FM_MOST_CHECKS ? count : FM_MOST_CHECKS;
    struct fm_plan *plan = count ? PyMem_Calloc(1, sizeof *plan + (size_t)count * sizeof plan->check[0]) : NULL;
    if (!plan) {
        Py_DECREF(checks);
        return !count || PyErr_NoMemory();
    }
    plan->source = checks;
    *made = plan;
    for (; plan->count < count; plan->count++) {
        struct fm_check *check = &plan->check[plan->count];
        if (!compile_check(attachment, PyTuple_GET_ITEM(checks, plan->count), check, plan->count))
            return false;
        plan->watches_exits |= check->op == FM_OP_BREAKER || check->op == FM_OP_SLOW;
        plan->is_partial |= check->op == FM_OP_NOTHING;
    }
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
        const struct fm_segment *segment = &fm_here()->attachment->segment->core;
        second = fm_node_window(segment, &node, now, false, 2);
        minute = fm_node_window(segment, &node, now, true, 60);
        in_flight = fm_node_in_flight(segment, &node);
    }
    FM_UNLOCK
    return outcome < 0 ? NULL : Py_BuildValue("KNN", in_flight, fm_window_row(&second), fm_window_row(&minute));
}

PyMethodDef fm_plan_functions[] = {{"node_figures", node_figures, METH_O, NULL}, {0}};
