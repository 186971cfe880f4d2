/* The fast paths of forkmeter.prometheus: labels(), inc(), dec(), set() and observe().
 *
 * These types come before prometheus_client's own classes in each metric's bases. Any call that is
 * not the usual kind goes on to that class, which checks it and comes back through _change().
 */
#include "python/samples/metric.h"
#include "python/support/method.h"
#include "core/samples/samples.h"

#include <math.h>
#include <structmember.h>

#define LABELS_TRIES 16

typedef struct {
    PyObject_HEAD
    uint64_t attachment_id; /* of the attachment in which `found` was found */
    uint64_t stays_over; /* the attachment in which this gauge added to the overflow, and must subtract there */
    struct fm_found found;
    enum fm_sharing sharing;
    bool is_removed, forgets_the_dead;
    unsigned cells;
    double *bounds; /* a histogram's, one for each cell after the sum */
    PyObject *children, *label_names, *descriptor, *labels, *overflow_labels;
    /* What this process last made of its gauge, to carry over into a new segment. */
    double own;
    uint64_t own_fork_count;
    ino_t own_inode;
} Metric;

static struct fm_text bytes_of(PyObject *bytes)
{
    return (struct fm_text){PyBytes_AS_STRING(bytes), (size_t)PyBytes_GET_SIZE(bytes)};
}

static double cell(Metric *self, unsigned index) { return fm_load(&self->found.sample->cell[index].value); }

static inline bool update(Metric *self, unsigned index, double amount, bool adds)
{
    return fm_cell_update(&self->found.sample->cell[index], self->found.tag, amount, adds);
}

/* ---- Finding the sample ---- */

static struct fm_family *family_of(Metric *self)
{
    const struct fm_segment *segment = &fm_here()->attachment->segment->core;
    return fm_intern(segment, &fm_here()->attachment->spares, (struct fm_key){FM_FAMILY, 0, bytes_of(self->descriptor)},
                     &segment->header->families, FM_MAX_FAMILIES);
}

static void show(Metric *self, double own)
{
    double shown = own;
    if (self->sharing >= FM_SHARING_EACH_SUM && cell(self, FM_GAUGE_MARK)) {
        double left = cell(self, FM_GAUGE_LEFT);
        shown = self->sharing == FM_SHARING_EACH_SUM ? left + own : self->sharing == FM_SHARING_EACH_MIN ? fmin(left, own) : fmax(left, own);
    }
    self->own = own;
    update(self, FM_GAUGE_OWN, own, false);
    update(self, FM_GAUGE_SHOWN, shown, false);
}

/* Each step can be repeated, and SHOWN changes last, so a kill here loses nothing. */
static void take_over(Metric *self, uint32_t before, uint32_t me)
{
    const struct fm_segment *segment = &fm_here()->attachment->segment->core;
    bool keeps_the_dead = before && !self->forgets_the_dead, was_mine = self->own_fork_count == fm_this_fork();
    double own = was_mine ? self->own : 0;
    if (self->sharing >= FM_SHARING_EACH_SUM) {
        /* A process that attached anew is among the dead of this segment, and must not count twice. */
        bool counted = was_mine && self->sharing == FM_SHARING_EACH_SUM && !self->forgets_the_dead &&
                       self->own_inode == segment->inode;
        update(self, FM_GAUGE_LEFT, (keeps_the_dead ? cell(self, FM_GAUGE_SHOWN) : 0) - (counted ? own : 0), false);
        update(self, FM_GAUGE_MARK, keeps_the_dead || counted, false);
    } else if (self->sharing == FM_SHARING_EACH_LATEST && !keeps_the_dead) {
        update(self, FM_GAUGE_MARK, own != 0, false);
    }
    if (self->sharing != FM_SHARING_EACH_LATEST || !keeps_the_dead)
        show(self, own);
    atomic_store(&self->found.sample->owner, me);
    self->own = own;
}

static bool is_lane_shared(void)
{
    return fm_here()->attachment->seat.lane >= fm_here()->attachment->segment->core.settings.max_workers;
}

static void own_gauge(Metric *self)
{
    uint32_t me = fm_owner(&fm_here()->attachment->seat), before = fm_load(&self->found.sample->owner);
    /* In the shared lane the last owner may be alive, so there is only a first value to bring. */
    bool joins = is_lane_shared() && (before || !fm_cas(&self->found.sample->owner, &before, me) ||
                                      self->own_fork_count != fm_this_fork());
    if (before == me || joins)
        self->own = cell(self, FM_GAUGE_OWN);
    else
        take_over(self, before, me);
    /* The overflow holds other label sets' values too, so none of it is carried anywhere. */
    self->own_fork_count = self->attachment_id ? fm_this_fork() : 0;
    self->own_inode = fm_here()->attachment->segment->core.inode;
}

/* 1 if `found` can be used, 0 if there is nowhere to record, -1 on an error. */
static int find(Metric *self)
{
    int64_t now;
    if (fm_here()->attachment && fm_coarse_now() >= fm_here()->attachment->coarse_check_at)
        fm_here()->attachment->check_at = 0; /* which a manual clock would never reach */
    int outcome = self->is_removed ? 0 : fm_attached(&now);
    if (outcome <= 0)
        return outcome;
    const struct fm_segment *segment = &fm_here()->attachment->segment->core;
    bool same_place = self->attachment_id == fm_here()->attachment->attachment_id;
    if (same_place && fm_load(&self->found.sample->tag) == self->found.tag)
        return 1;
    if (same_place)
        self->own_fork_count = 0; /* another process removed it, so it starts again from zero */
    struct fm_family *family = family_of(self);
    if (!family)
        return 0;
    uint32_t lane = fm_here()->attachment->seat.lane, shared = segment->settings.max_workers;
    uint16_t variant = self->sharing == FM_SHARING_TOGETHER ? 0 : (uint16_t)(lane < shared ? lane : shared);
    struct fm_sample_key key = {fm_offset(segment, family), variant, bytes_of(self->labels)};
    bool stays_over = self->stays_over == fm_here()->attachment->attachment_id;
    self->found = stays_over ? (struct fm_found){0} : fm_sample_for(segment, family, key, self->cells, false);
    self->attachment_id = self->found.sample ? fm_here()->attachment->attachment_id : 0;
    if (!self->found.sample) {
        key.labels = bytes_of(self->overflow_labels);
        self->found = fm_sample_for(segment, family, key, self->cells, true);
    }
    if (self->found.sample && self->sharing != FM_SHARING_TOGETHER)
        own_gauge(self);
    return self->found.sample != NULL;
}

/* A full clock reading would be half of an inc(), and a coarse one is enough to know when to look again. */
static inline int ready(Metric *self)
{
    const Attachment *attachment = fm_here()->attachment;
    if (attachment && self->attachment_id == attachment->attachment_id && attachment->fork_count == *fm_fork_count &&
        fm_load(&attachment->segment->core.header->preamble.change_count) == attachment->change_count &&
        fm_load(&self->found.sample->tag) == self->found.tag && fm_coarse_now() < attachment->coarse_check_at)
        return 1;
    return find(self);
}

/* ---- Recording ---- */

static inline void change_gauge(Metric *self, double amount, bool adds)
{
    if (adds && !self->attachment_id)
        self->stays_over = fm_here()->attachment->attachment_id;
    if (adds && is_lane_shared() && (self->sharing == FM_SHARING_EACH || self->sharing == FM_SHARING_EACH_SUM)) {
        update(self, FM_GAUGE_OWN, amount, true);
        update(self, FM_GAUGE_SHOWN, amount, true);
        self->own = cell(self, FM_GAUGE_OWN);
        return;
    }
    show(self, adds ? cell(self, FM_GAUGE_OWN) + amount : amount);
    if (self->sharing == FM_SHARING_EACH_LATEST) {
        struct fm_sample_table *table = fm_sample_table(&fm_here()->attachment->segment->core, false);
        update(self, FM_GAUGE_MARK, table ? (double)(fm_add(&table->tags, 1) + 1) : 1, false);
    }
}

static inline PyObject *change(Metric *self, unsigned index, double amount, bool adds, int counted_in)
{
    int outcome;
    FM_LOCK
    /* A swap fails only if the sample has just been removed, and then so has what it would have added. */
    if ((outcome = ready(self)) > 0) {
        if (counted_in >= 0)
            update(self, (unsigned)counted_in, 1, true);
        if (self->sharing == FM_SHARING_TOGETHER)
            update(self, index, amount, adds);
        else
            change_gauge(self, amount, adds);
    }
    FM_UNLOCK
    return outcome < 0 ? NULL : Py_NewRef(Py_None);
}

static inline bool is_usual(Metric *self, PyObject *const *args, Py_ssize_t count, PyObject *names, double *amount)
{
    if (names || count > 1 || self->sharing == FM_SHARING_UNSET)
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
    PyObject *rest = PyObject_CallFunctionObjArgs((PyObject *)&PySuper_Type, after, self, NULL);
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
    return usual && amount >= 0 && self->cells ? change(self, 0, amount, true, -1) : PASS_ON("inc");
}

FAST_METHOD(gauge_inc)
{
    USUAL(1);
    return usual && self->sharing != FM_SHARING_EACH_LATEST ? change(self, 0, amount, true, -1) : PASS_ON("inc");
}

FAST_METHOD(gauge_dec)
{
    USUAL(1);
    /* Subtracting the int 0 adds 0.0, not -0.0. */
    return usual && amount && self->sharing != FM_SHARING_EACH_LATEST ? change(self, 0, -amount, true, -1) : PASS_ON("dec");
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
    if (!usual || !(fabs(amount) < 9e15) || self->cells < 2)
        return PASS_ON("observe");
    unsigned bucket = 0;
    while (self->bounds && bucket + 2 < self->cells && amount > self->bounds[bucket])
        bucket++;
    return change(self, 0, amount, true, (int)bucket + 1);
}

/* A new reference to the key that labels() would use; NULL without an error if the call is not the usual kind. */
static inline PyObject *usual_key(Metric *self, PyObject *const *args, Py_ssize_t count, PyObject *names)
{
    PyObject *wanted = self->label_names;
    if (!self->children || !PyDict_CheckExact(self->children) || !wanted || !PyTuple_CheckExact(wanted) ||
        (names && count) || (names ? PyTuple_GET_SIZE(names) : count) != PyTuple_GET_SIZE(wanted))
        return NULL;
    Py_ssize_t size = PyTuple_GET_SIZE(wanted);
    PyObject *key = PyTuple_New(size);
    for (Py_ssize_t i = 0; key && i < size; i++) {
        Py_ssize_t at = i;
        for (Py_ssize_t tried = 0; names && at >= 0; at = ++tried < size ? (at + 1) % size : -1)
            if (PyObject_RichCompareBool(PyTuple_GET_ITEM(names, at), PyTuple_GET_ITEM(wanted, i), Py_EQ))
                break;
        PyObject *text = at < 0 ? NULL : PyUnicode_CheckExact(args[at]) ? Py_NewRef(args[at]) : PyObject_Str(args[at]);
        if (text)
            PyTuple_SET_ITEM(key, i, text);
        else
            Py_CLEAR(key);
    }
    return key;
}

FAST_METHOD(labels)
{
    PyObject *child = NULL;
    FM_LOCK
    PyObject *key = usual_key(self, args, count, names);
    if (key && self->children)
#ifdef Py_GIL_DISABLED
        PyDict_GetItemRef(self->children, key, &child);
#else
        child = Py_XNewRef(PyDict_GetItemWithError(self->children, key));
#endif
    Py_XDECREF(key);
    /* Naming a child makes it appear, also if another process has removed it. */
    if (child && PyObject_TypeCheck(child, &fm_metric_type) && ((Metric *)child)->cells && ready((Metric *)child) < 0)
        Py_CLEAR(child);
    FM_UNLOCK
    if (child || PyErr_Occurred())
        return child;
    PyObject *swept = self->children ? PyObject_CallMethod((PyObject *)self, "_sweep", NULL) : Py_NewRef(Py_None);
    Py_XDECREF(swept);
    /* prometheus_client stores a child and then looks it up, and another thread can remove it in between. */
    for (int tries = 1; swept && !(child = PASS_ON("labels")) && tries < LABELS_TRIES; tries++) {
        if (!PyErr_ExceptionMatches(PyExc_KeyError))
            break;
        PyErr_Clear();
    }
    return child;
}

/* ---- For the Python half ---- */

static PyObject *describe(Metric *self, PyObject *args)
{
    PyObject *descriptor, *labels, *overflow, *bounds;
    int sharing, forgets;
    unsigned cells;
    if (!PyArg_ParseTuple(args, "SSSiIpO!", &descriptor, &labels, &overflow, &sharing, &cells, &forgets, &PyTuple_Type,
                          &bounds))
        return NULL;
    size_t bound_count = (size_t)PyTuple_GET_SIZE(bounds);
    if (self->descriptor || PyBytes_GET_SIZE(descriptor) > UINT16_MAX || (bound_count && bound_count + 1 != cells) ||
        (sharing > FM_SHARING_TOGETHER && cells != FM_GAUGE_CELLS))
        return PyErr_Format(PyExc_ValueError, "%R has too long a definition, or already has one", self);
    if (bound_count && !(self->bounds = PyMem_Calloc(bound_count, sizeof(double))))
        return PyErr_NoMemory();
    for (size_t i = 0; i < bound_count; i++)
        self->bounds[i] = PyFloat_AsDouble(PyTuple_GET_ITEM(bounds, (Py_ssize_t)i));
    self->descriptor = Py_NewRef(descriptor);
    self->labels = Py_NewRef(labels);
    self->overflow_labels = Py_NewRef(overflow);
    self->sharing = (enum fm_sharing)sharing;
    self->cells = cells;
    self->forgets_the_dead = forgets;
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

static bool has_cell(Metric *self, unsigned index)
{
    return (self->sharing != FM_SHARING_UNSET && index < self->cells) ||
           PyErr_Format(PyExc_ValueError, "%R has no such value", self);
}

static PyObject *change_cell(Metric *self, PyObject *args)
{
    unsigned index;
    double amount;
    int adds;
    return PyArg_ParseTuple(args, "Idp", &index, &amount, &adds) && has_cell(self, index)
               ? change(self, index, amount, adds, -1)
               : NULL;
}

static PyObject *read_cell(Metric *self, PyObject *args)
{
    unsigned index;
    double value = 0;
    int outcome;
    if (!PyArg_ParseTuple(args, "I", &index) || !has_cell(self, index))
        return NULL;
    FM_LOCK
    if ((outcome = ready(self)) > 0)
        value = cell(self, self->sharing == FM_SHARING_TOGETHER ? index : FM_GAUGE_OWN);
    FM_UNLOCK
    return outcome < 0 ? NULL : PyFloat_FromDouble(value);
}

static PyObject *is_shown(Metric *self, PyObject *unused)
{
    bool shown;
    FM_LOCK
    shown = fm_here()->attachment && self->attachment_id == fm_here()->attachment->attachment_id &&
            fm_load(&self->found.sample->tag) == self->found.tag;
    FM_UNLOCK
    return PyBool_FromLong(shown);
}

static PyObject *stop(Metric *self, PyObject *unused)
{
    FM_LOCK
    self->is_removed = true;
    self->attachment_id = 0;
    FM_UNLOCK
    Py_RETURN_NONE;
}

/* With text, put it under the variant. With None, remove that many variants from it on. */
static PyObject *write_text(Metric *self, PyObject *args)
{
    struct fm_sample_key key;
    struct fm_text text;
    Py_ssize_t labels_length, text_length;
    unsigned short variants = 1;
    if (!PyArg_ParseTuple(args, "y#Hz#|H", &key.labels.bytes, &labels_length, &key.variant, &text.bytes, &text_length,
                          &variants))
        return NULL;
    key.labels.length = (size_t)labels_length;
    text.length = (size_t)text_length;
    int64_t now;
    int outcome;
    FM_LOCK
    outcome = self->descriptor && !self->is_removed ? fm_attached(&now) : 0;
    struct fm_family *family = outcome > 0 ? family_of(self) : NULL;
    if (family) {
        const struct fm_segment *segment = &fm_here()->attachment->segment->core;
        key.family = fm_offset(segment, family);
        if (text.bytes)
            outcome = fm_sample_put(segment, family, key, text);
        for (; !text.bytes && variants--; key.variant++)
            fm_sample_remove(segment, key, UINT64_MAX);
    } else if (outcome > 0) {
        outcome = 0;
    }
    FM_UNLOCK
    return outcome < 0 ? NULL : PyBool_FromLong(outcome);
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
    Py_XDECREF(self->descriptor);
    Py_XDECREF(self->labels);
    Py_XDECREF(self->overflow_labels);
    PyMem_Free(self->bounds);
    Py_TYPE(self)->tp_free(self);
}

#define FAST(name, function) {name, FM_METHOD(function), METH_FASTCALL | METH_KEYWORDS, NULL}

static PyMethodDef metric_methods[] = {
    FAST("labels", labels),
    {"_describe", FM_METHOD(describe), METH_VARARGS, NULL},
    {"_change", FM_METHOD(change_cell), METH_VARARGS, NULL},
    {"_read", FM_METHOD(read_cell), METH_VARARGS, NULL},
    {"_write_text", FM_METHOD(write_text), METH_VARARGS, NULL},
    {"_is_shown", FM_METHOD(is_shown), METH_NOARGS, NULL},
    {"_stop", FM_METHOD(stop), METH_NOARGS, NULL},
    {0},
};

static PyMemberDef members[] = {
    {"_metrics", T_OBJECT_EX, offsetof(Metric, children), 0, NULL},
    {"_labelnames", T_OBJECT_EX, offsetof(Metric, label_names), 0, NULL},
    {"_found_in", T_ULONGLONG, offsetof(Metric, attachment_id), READONLY, NULL},
    {"_is_removed", T_BOOL, offsetof(Metric, is_removed), READONLY, NULL},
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

PyMethodDef fm_metric_functions[] = {{"add_fast_methods", add_fast_methods, METH_VARARGS, NULL}, {0}};
