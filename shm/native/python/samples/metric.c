/* The fast paths of forkmeter.prometheus: labels(), inc(), dec(), set() and observe().
 *
 * These types come before prometheus_client's own classes in each metric's bases. Any call that is
 * not the usual kind goes on to that class, which checks it and comes back through _change().
 * Each change is made twice: in the segment, and in the object's own values.
 */
#include "python/samples/metric.h"
#include "python/samples/children.h"
#include "python/support/method.h"
#include "python/support/text.h"

#include <math.h>
#include <structmember.h>

#define LABELS_TRIES 16

typedef struct {
    PyObject_HEAD
    struct fm_place place;
    double *bounds; /* a histogram's, one for each cell after the sum */
    double *own;    /* one for each cell */
    uint64_t fork_count;
    bool forgets_at_fork; /* its own values, as prometheus_client does in multiprocess mode */
    bool has_other_values; /* the app has replaced an attribute such as `_value`, so nothing here is usual */
    PyObject *children, *label_names;
    struct fm_children index; /* of `children` */
} Metric;

/* ---- Recording ---- */

static inline double *own_values(Metric *self)
{
    if (fm_unlikely(self->fork_count != *fm_fork_count) && self->forgets_at_fork) {
        memset(self->own, 0, self->place.cells * sizeof *self->own);
        self->fork_count = fm_this_fork();
    }
    return self->own;
}

static inline unsigned classic_bucket_of(const Metric *self, double amount)
{
    unsigned bucket = 0;
    while (self->bounds && bucket + 2 < self->place.cells && amount > self->bounds[bucket])
        bucket++;
    return bucket;
}

/* Within a visit. */
static inline void count_observation(Metric *self, const struct fm_segment *segment, unsigned cell, double amount)
{
    struct fm_sample *sample = self->place.values;
    unsigned number = self->bounds ? fm_fine_number(amount) : 0;
    fm_atomic64 *word =
        number ? fm_fine_word(segment, fm_fine_of_sample(sample), fm_fine_key(cell - 1, number), FM_MAY_GROW) : NULL;
    if (word)
        fm_add(word, 1);
    else
        fm_cell_add(&sample->cell[cell], 1);
    if (fm_unlikely(number && !word))
        fm_note(segment, FM_TROUBLE_PERCENTILES_ROUGH, 1);
}

/* `counted_in`, unless it is negative, is the cell that counts `amount` as an observation. So can `index` be. */
FM_ALWAYS_INLINE PyObject *change(Metric *self, unsigned index, double amount, bool adds, int counted_in)
{
    struct fm_place *place = &self->place;
    fm_atomic64 *visit;
    int outcome;
    FM_LOCK
    double *own = own_values(self), before = own[index];
    bool only_counts = (int)index == counted_in;
    if (!only_counts)
        own[index] = adds ? before + amount : amount;
    if (counted_in >= 0)
        own[counted_in] += 1;
    if ((outcome = fm_place_visit(place, &visit)) > 0) {
        Attachment *attachment = fm_here()->attachment;
        if (counted_in >= 0)
            count_observation(self, &attachment->segment->core, (unsigned)counted_in, amount);
        if (place->sharing != FM_SHARING_TOGETHER)
            fm_gauge_change(place, amount, adds);
        else if (!only_counts)
            fm_cell_add(&place->values->cell[index], adds || !isfinite(before) ? amount : amount - before);
        if (fm_unlikely(place->overflowed))
            fm_note(&attachment->segment->core, FM_TROUBLE_LABEL_SET_OVERFLOW, 1);
        fm_leave(&attachment->segment->core, &attachment->seat, visit);
    }
    FM_UNLOCK
    return outcome < 0 ? NULL : Py_NewRef(Py_None);
}

/* Make the label set appear, if it is not there. -1 on an error. */
static inline int appear(struct fm_place *place)
{
    /* With no visit: if this is wrong, the next change mends it. */
    if (fm_coarse_now() < place->fresh_until && fm_place_is_shown(place) &&
        fm_here()->attachment->fork_count == *fm_fork_count)
        return 1;
    fm_atomic64 *visit;
    int outcome = fm_place_visit(place, &visit);
    if (outcome > 0)
        fm_end_visit(fm_here()->attachment, visit);
    return outcome;
}

static inline bool is_usual(Metric *self, PyObject *const *args, Py_ssize_t count, PyObject *names, double *amount)
{
    if (names || count > 1 || self->place.sharing == FM_SHARING_UNSET || self->has_other_values)
        return false;
    int too_large = 0;
    if (count && PyFloat_CheckExact(args[0]))
        *amount = PyFloat_AS_DOUBLE(args[0]);
    else if (count && PyLong_CheckExact(args[0]))
        *amount = (double)PyLong_AsLongLongAndOverflow(args[0], &too_large);
    else
        return !count && !isnan(*amount);
    return !too_large;
}

static PyObject *pass_on(PyTypeObject *after, Metric *self, const char *name, PyObject *const *args, Py_ssize_t count,
                         PyObject *names)
{
    PyObject *rest =
        after ? PyObject_CallFunctionObjArgs((PyObject *)&PySuper_Type, after, self, NULL) : Py_NewRef(self);
    PyObject *method = rest ? PyObject_GetAttrString(rest, name) : NULL;
    PyObject *result = method ? PyObject_Vectorcall(method, args, (size_t)count, names) : NULL;
    Py_XDECREF(method);
    Py_XDECREF(rest);
    return result;
}

#define FAST_METHOD(name) \
    static PyObject *name(Metric *self, PyObject *const *args, Py_ssize_t count, PyObject *names)
#define USUAL(fallback) double amount = fallback; bool usual = is_usual(self, args, count, names, &amount)
#define PASS_ON(name) pass_on(&fm_metric_type, self, name, args, count, names)

FAST_METHOD(counter_inc)
{
    USUAL(1);
    return usual && amount >= 0 && self->place.cells ? change(self, 0, amount, true, -1) : PASS_ON("inc");
}

FAST_METHOD(gauge_inc)
{
    USUAL(1);
    return usual && self->place.sharing != FM_SHARING_EACH_LATEST ? change(self, 0, amount, true, -1) : PASS_ON("inc");
}

FAST_METHOD(gauge_dec)
{
    USUAL(1);
    /* Subtracting the int 0 adds 0.0, not -0.0. */
    usual &= amount && self->place.sharing != FM_SHARING_EACH_LATEST;
    return usual ? change(self, 0, -amount, true, -1) : PASS_ON("dec");
}

FAST_METHOD(gauge_set)
{
    USUAL(NAN);
    return usual ? change(self, 0, amount, false, -1) : PASS_ON("set");
}

FAST_METHOD(observe)
{
    USUAL(NAN);
    /* Beyond 2**53 an int and its float can fall on different sides of a bound. */
    if (!usual || !(fabs(amount) < 9e15) || self->place.cells < 2)
        return PASS_ON("observe");
    return change(self, 0, amount, true, (int)classic_bucket_of(self, amount) + 1);
}

FM_ALWAYS_INLINE PyObject *value_of(PyObject *name, Py_ssize_t likely, PyObject *const *args, PyObject *names)
{
    if (PyTuple_GET_ITEM(names, likely) == name)
        return args[likely];
    for (Py_ssize_t at = 0; at < PyTuple_GET_SIZE(names); at++)
        if (PyUnicode_CheckExact(name) && fm_same(name, PyTuple_GET_ITEM(names, at)))
            return args[at];
    return NULL;
}

/* A new reference; NULL without an error if there is no such child yet, or the call is not the usual kind. */
static inline PyObject *usual_child(Metric *self, PyObject *const *args, Py_ssize_t count, PyObject *names)
{
    PyObject *wanted = self->label_names, *in_order[FM_MOST_LABELS];
    Py_ssize_t size = names ? PyTuple_GET_SIZE(names) : count;
    if (!self->children || !PyDict_Check(self->children) || !wanted || !PyTuple_CheckExact(wanted) ||
        (names && count) || size != PyTuple_GET_SIZE(wanted) || size < 1 || size > FM_MOST_LABELS)
        return NULL;
    for (Py_ssize_t i = 0; names && i < size; i++)
        if (!(in_order[i] = value_of(PyTuple_GET_ITEM(wanted, i), i, args, names)))
            return NULL;
    return fm_child(&self->index, self->children, names ? in_order : args, size);
}

FAST_METHOD(labels)
{
    PyObject *child;
    FM_LOCK
    child = usual_child(self, args, count, names);
    /* Naming a child makes it appear, also if another process has removed it. */
    if (child && (Py_IS_TYPE(child, Py_TYPE(self)) || PyObject_TypeCheck(child, &fm_metric_type)) &&
        ((Metric *)child)->place.cells && appear(&((Metric *)child)->place) < 0)
        Py_CLEAR(child);
    FM_UNLOCK
    if (child || PyErr_Occurred())
        return child;
    PyObject *swept = self->children ? PyObject_CallMethod((PyObject *)self, "_sweep", NULL) : Py_NewRef(Py_None);
    Py_XDECREF(swept);
    /* prometheus_client stores a child and then looks it up, and another thread can remove it in between. */
    for (int tries = 1; swept && !(child = pass_on(NULL, self, "_new_child", args, count, names)); tries++) {
        if (tries == LABELS_TRIES || !PyErr_ExceptionMatches(PyExc_KeyError))
            break;
        PyErr_Clear();
    }
    return child;
}

/* ---- For the Python half ---- */

static PyObject *describe(Metric *self, PyObject *args)
{
    PyObject *descriptor, *labels, *overflow, *bounds;
    int sharing, is_lasting, forgets;
    unsigned cells;
    if (!PyArg_ParseTuple(args, "SSSiIppO!", &descriptor, &labels, &overflow, &sharing, &cells, &is_lasting, &forgets,
                          &PyTuple_Type, &bounds))
        return NULL;
    size_t bound_count = (size_t)PyTuple_GET_SIZE(bounds);
    if (self->own || (bound_count && bound_count + 1 != cells) ||
        (sharing > FM_SHARING_TOGETHER && cells != FM_GAUGE_CELLS))
        return PyErr_Format(PyExc_ValueError, "%R cannot have this definition, or already has one", self);
    if (!(self->own = PyMem_Calloc(cells + 1, sizeof(double))) ||
        (bound_count && !(self->bounds = PyMem_Calloc(bound_count, sizeof(double)))))
        return PyErr_NoMemory();
    for (size_t i = 0; i < bound_count; i++)
        self->bounds[i] = PyFloat_AsDouble(PyTuple_GET_ITEM(bounds, (Py_ssize_t)i));
    self->place = (struct fm_place){.descriptor = Py_NewRef(descriptor), .labels = Py_NewRef(labels),
                                    .overflow_labels = Py_NewRef(overflow), .sharing = (enum fm_sharing)sharing,
                                    .cells = cells, .is_lasting = is_lasting, .forgets_the_dead = forgets,
                                    .is_removed = PyBytes_GET_SIZE(descriptor) > UINT16_MAX || cells > FM_MOST_CELLS};
    self->fork_count = fm_this_fork();
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

static bool has_cell(Metric *self, unsigned index)
{
    return (self->place.sharing != FM_SHARING_UNSET && index < self->place.cells) ||
           PyErr_Format(PyExc_ValueError, "%R has no such value", self);
}

/* prometheus_client's observe() adds its amount to the sum, and then 1 to a bucket. Together they give the fine one. */
static PyObject *change_cell(Metric *self, PyObject *args)
{
    static _Thread_local struct {
        const void *metric;
        double amount;
    } summed;
    unsigned index;
    double amount;
    int adds;
    if (!PyArg_ParseTuple(args, "Idp", &index, &amount, &adds) || !has_cell(self, index))
        return NULL;
    bool is_observed = summed.metric == self && self->bounds && adds && amount == 1 &&
                       index == classic_bucket_of(self, summed.amount) + 1;
    double observed = summed.amount;
    PyObject *result =
        is_observed ? change(self, index, observed, true, (int)index) : change(self, index, amount, adds, -1);
    summed.metric = !index && adds ? self : NULL;
    summed.amount = amount;
    return result;
}

static PyObject *read_own(Metric *self, PyObject *args)
{
    unsigned index;
    double value;
    if (!PyArg_ParseTuple(args, "I", &index) || !has_cell(self, index))
        return NULL;
    FM_LOCK
    value = own_values(self)[index];
    FM_UNLOCK
    return PyFloat_FromDouble(value);
}

static PyObject *set_own(Metric *self, PyObject *args)
{
    unsigned index;
    double value;
    if (!PyArg_ParseTuple(args, "Id", &index, &value) || !has_cell(self, index))
        return NULL;
    FM_LOCK
    own_values(self)[index] = value;
    if (!index && self->place.sharing != FM_SHARING_TOGETHER) {
        self->place.own = value;
        self->place.own_fork_count = fm_this_fork();
    }
    FM_UNLOCK
    Py_RETURN_NONE;
}

static PyObject *set_total(Metric *self, PyObject *args)
{
    unsigned index;
    double value;
    int outcome;
    if (!PyArg_ParseTuple(args, "Id", &index, &value) || !has_cell(self, index))
        return NULL;
    FM_LOCK
    fm_atomic64 *visit;
    if ((outcome = self->place.sharing == FM_SHARING_TOGETHER ? fm_place_visit(&self->place, &visit) : 0) > 0) {
        atomic_store(&self->place.values->cell[index], value);
        atomic_store(&self->place.values->born_ms, fm_now(&fm_here()->attachment->segment->core) / FM_MILLISECOND);
        fm_end_visit(fm_here()->attachment, visit);
    }
    FM_UNLOCK
    return outcome < 0 ? NULL : Py_NewRef(Py_None);
}

static PyObject *show(Metric *self, PyObject *unused)
{
    int outcome;
    if (!has_cell(self, 0))
        return NULL;
    FM_LOCK
    fm_atomic64 *visit;
    if ((outcome = fm_place_visit(&self->place, &visit)) > 0)
        fm_end_visit(fm_here()->attachment, visit);
    FM_UNLOCK
    return outcome < 0 ? NULL : Py_NewRef(Py_None);
}

static PyObject *is_shown(Metric *self, PyObject *unused)
{
    bool shown;
    FM_LOCK
    shown = fm_place_is_shown(&self->place);
    FM_UNLOCK
    return PyBool_FromLong(shown);
}

static PyObject *has_a_balance(Metric *self, PyObject *unused)
{
    return PyBool_FromLong(self->place.own != 0 && (self->place.was_added_to || self->place.overflowed));
}

static PyObject *stop(Metric *self, PyObject *unused)
{
    FM_LOCK
    self->place.is_removed = true;
    self->place.attachment_id = 0;
    FM_UNLOCK
    Py_RETURN_NONE;
}

static PyObject *write_text(Metric *self, PyObject *args)
{
    PyObject *labels, *text;
    unsigned short variant;
    int outcome;
    if (!PyArg_ParseTuple(args, "SHS", &labels, &variant, &text))
        return NULL;
    FM_LOCK
    outcome = fm_place_put_text(&self->place, fm_text_in(labels), variant, fm_text_in(text));
    FM_UNLOCK
    return outcome < 0 ? NULL : PyBool_FromLong(outcome);
}

static PyObject *erase(Metric *self, PyObject *args)
{
    PyObject *labels;
    int outcome;
    if (!PyArg_ParseTuple(args, "S", &labels))
        return NULL;
    FM_LOCK
    outcome = fm_place_erase(&self->place, fm_text_in(labels));
    FM_UNLOCK
    return outcome < 0 ? NULL : Py_NewRef(Py_None);
}

static int metric_traverse(Metric *self, visitproc visit, void *arg)
{
    Py_VISIT(self->children);
    Py_VISIT(self->label_names);
    return 0;
}

static int metric_clear(Metric *self)
{
    Py_CLEAR(self->children);
    Py_CLEAR(self->label_names);
    return 0;
}

static void metric_dealloc(Metric *self)
{
    PyObject_GC_UnTrack(self);
    metric_clear(self);
    Py_XDECREF(self->place.descriptor);
    Py_XDECREF(self->place.labels);
    Py_XDECREF(self->place.overflow_labels);
    PyMem_Free(self->index.hints);
    PyMem_Free(self->bounds);
    PyMem_Free(self->own);
    Py_TYPE(self)->tp_free(self);
}

#define FAST(name, function) {name, FM_METHOD(function), METH_FASTCALL | METH_KEYWORDS, NULL}

static PyMethodDef metric_methods[] = {
    FAST("labels", labels),
    {"_describe", FM_METHOD(describe), METH_VARARGS, NULL},
    {"_change", FM_METHOD(change_cell), METH_VARARGS, NULL},
    {"_own", FM_METHOD(read_own), METH_VARARGS, NULL},
    {"_set_own", FM_METHOD(set_own), METH_VARARGS, NULL},
    {"_set_total", FM_METHOD(set_total), METH_VARARGS, NULL},
    {"_show", FM_METHOD(show), METH_NOARGS, NULL},
    {"_write_text", FM_METHOD(write_text), METH_VARARGS, NULL},
    {"_is_shown", FM_METHOD(is_shown), METH_NOARGS, NULL},
    {"_has_a_balance", FM_METHOD(has_a_balance), METH_NOARGS, NULL},
    {"_erase", FM_METHOD(erase), METH_VARARGS, NULL},
    {"_stop", FM_METHOD(stop), METH_NOARGS, NULL},
    {0},
};

static PyMemberDef members[] = {
    {"_children", T_OBJECT_EX, offsetof(Metric, children), 0, NULL},
    {"_labelnames", T_OBJECT_EX, offsetof(Metric, label_names), 0, NULL},
    {"_forgets_at_fork", T_BOOL, offsetof(Metric, forgets_at_fork), 0, NULL},
    {"_has_other_values", T_BOOL, offsetof(Metric, has_other_values), 0, NULL},
    {"_is_removed", T_BOOL, offsetof(Metric, place.is_removed), READONLY, NULL},
    {0},
};

PyTypeObject fm_metric_type = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "forkmeter._native.Metric",
    .tp_basicsize = sizeof(Metric),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC,
    .tp_new = PyType_GenericNew,
    .tp_dealloc = (destructor)metric_dealloc,
    .tp_traverse = (traverseproc)metric_traverse,
    .tp_clear = (inquiry)metric_clear,
    .tp_methods = metric_methods,
    .tp_members = members,
};

/* The interpreter calls a C method directly only on an instance of the very class that owns it, so
 * each class gets these as its own, instead of inheriting them. */
static PyObject *add_fast_methods(PyObject *module, PyObject *args)
{
    static PyMethodDef counter[] = {FAST("labels", labels), FAST("inc", counter_inc), {0}};
    static PyMethodDef gauge[] = {FAST("labels", labels), FAST("inc", gauge_inc), FAST("dec", gauge_dec),
                                  FAST("set", gauge_set), {0}};
    static PyMethodDef observer[] = {FAST("labels", labels), FAST("observe", observe), {0}};
    PyTypeObject *type;
    const char *kind;
    if (!PyArg_ParseTuple(args, "O!s", &PyType_Type, &type, &kind))
        return NULL;
    if (!PyType_IsSubtype(type, &fm_metric_type))
        return PyErr_Format(PyExc_TypeError, "%R is not a metric", type);
    PyMethodDef *method = !strcmp(kind, "counter") ? counter : !strcmp(kind, "gauge") ? gauge : observer;
    return fm_add_methods(type, method) ? NULL : Py_NewRef(Py_None);
}

static PyObject *seat(PyObject *module, PyObject *unused)
{
    int64_t now;
    int outcome;
    unsigned lane = 0;
    bool is_alone = false;
    FM_LOCK
    if ((outcome = fm_attached(&now)) > 0) {
        const Attachment *attachment = fm_here()->attachment;
        lane = attachment->seat.lane;
        is_alone = attachment->seat.owner_count == 1 && fm_lanes_used(&attachment->segment->core) == 1;
    }
    FM_UNLOCK
    return outcome < 0 ? NULL : outcome ? Py_BuildValue("IN", lane, PyBool_FromLong(is_alone)) : Py_NewRef(Py_None);
}

PyMethodDef fm_metric_functions[] = {
    {"add_fast_methods", add_fast_methods, METH_VARARGS, NULL},
    {"seat", seat, METH_NOARGS, NULL},
    {0},
};
