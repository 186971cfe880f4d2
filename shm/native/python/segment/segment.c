/* The Segment type, and the functions that make and discard a segment's file. */
#include "python/segment/segment.h"
#include "core/calls/series.h"
#include "core/segment/guard.h"
#include "core/segment/lanes.h"
#include "core/segment/locks.h"
#include "core/sweep/audit.h"

#include <fcntl.h>

static bool parse_settings(PyObject *shape, struct fm_settings *settings, uint32_t *first_bytes)
{
    PyObject *bounds;
    memset(settings, 0, sizeof *settings);
    int compact = false;
    unsigned max_keys = 0;
    if (!PyArg_ParseTuple(shape, "IIO!|pI", &settings->max_series, &settings->max_workers, &PyTuple_Type, &bounds,
                          &compact, &max_keys))
        return false;
    settings->max_keys = max_keys;
    settings->compact = (uint16_t)compact;
    settings->bound_count = (uint32_t)PyTuple_GET_SIZE(bounds);
    for (uint32_t i = 0; i < settings->bound_count && i < FM_MAX_BOUNDS; i++)
        settings->bounds[i] = PyFloat_AsDouble(PyTuple_GET_ITEM(bounds, i));
    if (!PyErr_Occurred() && !(*first_bytes = fm_plan(settings)))
        PyErr_Format(PyExc_ValueError, "no segment can have the shape %R", shape);
    return !PyErr_Occurred();
}

static PyObject *plan(PyObject *module, PyObject *args)
{
    PyObject *shape;
    struct fm_settings settings;
    uint32_t first_bytes;
    if (!PyArg_ParseTuple(args, "O!", &PyTuple_Type, &shape) || !parse_settings(shape, &settings, &first_bytes))
        return NULL;
    return Py_BuildValue("II", settings.size, first_bytes);
}

static PyObject *initialise(PyObject *module, PyObject *args)
{
    Py_buffer view;
    PyObject *shape;
    long long clock_offset, now;
    int manual_clock;
    if (!PyArg_ParseTuple(args, "w*O!LLp", &view, &PyTuple_Type, &shape, &clock_offset, &now, &manual_clock))
        return NULL;
    struct fm_settings settings;
    uint32_t first_bytes;
    if (parse_settings(shape, &settings, &first_bytes)) {
        settings.clock_offset = clock_offset;
        settings.manual_clock = (uint16_t)manual_clock;
        struct fm_segment segment;
        if ((size_t)view.len == settings.size)
            fm_format(view.buf, &settings, now);
        if (fm_open(&segment, view.buf, (size_t)view.len, -1, "", 0) != FM_SOUND || !fm_series_seed(&segment))
            PyErr_SetString(PyExc_ValueError, "the memory is not what plan() asked for");
    }
    PyBuffer_Release(&view);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

static PyObject *discard(PyObject *module, PyObject *args)
{
    int fd, even_in_use;
    const char *path;
    if (!PyArg_ParseTuple(args, "isp", &fd, &path, &even_in_use))
        return NULL;
    enum fm_discard outcome = fm_discard(fd, path, even_in_use);
    if (outcome == FM_DISCARD_FAILED)
        return PyErr_SetFromErrnoWithFilename(PyExc_OSError, path);
    return PyUnicode_FromString(outcome == FM_DISCARDED ? "discarded" : outcome == FM_IN_USE ? "in use" : "contended");
}

static PyObject *is_in_use(PyObject *module, PyObject *args)
{
    int fd;
    return PyArg_ParseTuple(args, "i", &fd) ? PyBool_FromLong(fm_lock_on(fd, FM_LOCK_PRESENT) != F_UNLCK) : NULL;
}

PyMethodDef fm_segment_functions[] = {
    {"plan", plan, METH_VARARGS, NULL},
    {"initialise", initialise, METH_VARARGS, NULL},
    {"discard", discard, METH_VARARGS, NULL},
    {"is_in_use", is_in_use, METH_VARARGS, NULL},
    {0},
};

static bool open_view(Segment *self, int fd, int64_t time_shift)
{
    const char *path = PyUnicode_AsUTF8(self->path);
    if (!path)
        return false;
    size_t length = (size_t)self->view.len;
    if ((uintptr_t)self->view.buf % FM_LINE) {
        PyErr_SetString(PyExc_ValueError, "a segment must be mapped memory");
        return false;
    }
    if (fd >= 0 && !(self->guarded = fm_guard(self->view.buf, length))) {
        errno = ENOMEM;
        PyErr_SetFromErrnoWithFilename(PyExc_OSError, path);
        return false;
    }
    switch (fm_open(&self->core, self->view.buf, length, fd, path, time_shift)) {
    case FM_SOUND:
        return true;
    case FM_DAMAGED:
        PyErr_Format(fm_here()->damaged_error, "%s is damaged, truncated or not a forkmeter segment", path);
        return false;
    default:
        PyErr_Format(fm_here()->layout_error, "%s has layout %u, but this release uses layout %d", path,
                     self->core.header->preamble.layout, FM_LAYOUT);
        return false;
    }
}

static PyObject *segment_new(PyTypeObject *type, PyObject *args, PyObject *keywords)
{
    PyObject *memory, *keeper, *path;
    int fd;
    long long time_shift;
    if (!PyArg_ParseTuple(args, "OOiUL", &memory, &keeper, &fd, &path, &time_shift))
        return NULL;
    Segment *self = (Segment *)type->tp_alloc(type, 0);
    if (!self)
        return NULL;
    self->keeper = Py_NewRef(keeper);
    self->path = Py_NewRef(path);
    if (PyObject_GetBuffer(memory, &self->view, PyBUF_SIMPLE) || !open_view(self, fd, time_shift))
        Py_CLEAR(self);
    return (PyObject *)self;
}

static void segment_dealloc(Segment *self)
{
    if (self->guarded)
        fm_unguard(self->view.buf);
    PyBuffer_Release(&self->view);
    Py_DECREF(self->keeper);
    Py_DECREF(self->path);
    Py_TYPE(self)->tp_free(self);
}

bool fm_segment_is_writable(Segment *self)
{
    return !self->view.readonly || PyErr_Format(PyExc_ValueError, "%U is mapped read-only", self->path);
}

static PyObject *segment_advance(Segment *self, PyObject *argument)
{
    long long nanoseconds = PyLong_AsLongLong(argument);
    if (PyErr_Occurred() || !fm_segment_is_writable(self))
        return NULL;
    if (!self->core.settings.manual_clock)
        return PyErr_Format(PyExc_ValueError, "%U has no manual clock to advance", self->path);
    fm_add(&self->core.header->manual_now, nanoseconds);
    Py_RETURN_NONE;
}

static PyObject *segment_check(Segment *self, PyObject *unused)
{
    if (!fm_intact(&self->core) || !fm_audit(&self->core, 0, UINT32_MAX))
        return PyErr_Format(fm_here()->damaged_error, "%U is damaged or truncated", self->path);
    Py_RETURN_NONE;
}

static PyObject *segment_is_current(Segment *self, PyObject *unused)
{
    return PyBool_FromLong(fm_is_current(&self->core));
}

static PyObject *segment_alert(Segment *self, PyObject *unused)
{
    if (!fm_segment_is_writable(self))
        return NULL;
    fm_add(&self->core.header->preamble.change_count, 1);
    Py_RETURN_NONE;
}

static PyObject *segment_note(Segment *self, PyObject *args)
{
    unsigned char trouble, count = 1;
    if (!PyArg_ParseTuple(args, "b|b", &trouble, &count) || !fm_segment_is_writable(self))
        return NULL;
    fm_note(&self->core, trouble % FM_KNOWN_TROUBLES, count);
    Py_RETURN_NONE;
}

static PyObject *segment_troubles(Segment *self, PyObject *unused)
{
    PyObject *troubles = PyList_New(FM_KNOWN_TROUBLES);
    for (int i = 0; troubles && i < FM_KNOWN_TROUBLES; i++) {
        struct fm_troubled *trouble = &self->core.header->troubles[i];
        PyObject *row = Py_BuildValue("KL", (unsigned long long)fm_load(&trouble->count),
                                      (long long)fm_load(&trouble->last_at));
        if (row)
            PyList_SET_ITEM(troubles, i, row);
        else
            Py_CLEAR(troubles);
    }
    return troubles;
}

static PyObject *get_shape(Segment *self, void *unused)
{
    const struct fm_settings *settings = &self->core.settings;
    PyObject *bounds = PyTuple_New(settings->bound_count);
    for (uint32_t i = 0; bounds && i < settings->bound_count; i++) {
        PyObject *bound = PyFloat_FromDouble(settings->bounds[i]);
        if (bound)
            PyTuple_SET_ITEM(bounds, i, bound);
        else
            Py_CLEAR(bounds);
    }
    return Py_BuildValue("IINNI", settings->max_series, settings->max_workers, bounds,
                         PyBool_FromLong(settings->compact), (unsigned)settings->max_keys);
}

static PyObject *get_path(Segment *self, void *unused) { return Py_NewRef(self->path); }
static PyObject *get_now(Segment *self, void *unused) { return PyLong_FromLongLong(fm_now(&self->core)); }
static PyObject *get_size(Segment *self, void *unused) { return PyLong_FromSsize_t(self->view.len); }

static PyObject *get_used(Segment *self, void *unused)
{
    return PyLong_FromUnsignedLong(fm_load(&self->core.header->ready));
}

static PyObject *get_is_discarded(Segment *self, void *unused)
{
    return PyBool_FromLong(fm_load(&self->core.header->preamble.is_discarded));
}

static PyObject *get_retire_after(Segment *self, void *unused)
{
    return PyLong_FromUnsignedLong(fm_load(&self->core.header->retire_after));
}

static int set_retire_after(Segment *self, PyObject *value, void *unused)
{
    unsigned long seconds = PyLong_AsUnsignedLong(value);
    if (PyErr_Occurred() || !fm_segment_is_writable(self))
        return -1;
    atomic_store(&self->core.header->retire_after, (uint32_t)seconds);
    return 0;
}

/* The closure is the word's place in the header. */
static PyObject *get_word(Segment *self, void *place)
{
    return PyLong_FromUnsignedLongLong(fm_load((fm_atomic64 *)(self->core.base + (size_t)place)));
}

static int set_word(Segment *self, PyObject *value, void *place)
{
    unsigned long long word = PyLong_AsUnsignedLongLong(value);
    if (PyErr_Occurred() || !fm_segment_is_writable(self))
        return -1;
    atomic_store((fm_atomic64 *)(self->core.base + (size_t)place), word);
    return 0;
}

#define WORD(name) {#name, (getter)get_word, (setter)set_word, NULL, (void *)offsetof(struct fm_header, name)}

static PyObject *get_attachments(Segment *self, void *unused) { return PyLong_FromLong(self->attachments); }

static PyObject *get_sweep(Segment *self, void *unused)
{
    const struct fm_segment *segment = &self->core;
    struct fm_sweep *sweep = &segment->header->sweep;
    uint32_t sweeper = fm_load(&sweep->sweeper), lane = fm_lane_of(sweeper);
    uint32_t pid = fm_owner_is_alive(segment, sweeper) ? fm_load(&fm_lane(segment, lane)->pid) : 0;
    return Py_BuildValue("NIII", PyBool_FromLong(fm_now(segment) >= fm_load(&segment->header->sweep_at)), pid,
                         fm_load(&sweep->phase), fm_load(&sweep->published));
}

static PyObject *get_identity(Segment *self, void *unused)
{
    return PyLong_FromUnsignedLongLong(self->core.inode ^ (uint64_t)self->core.settings.clock_offset << 24);
}

static PyObject *get_detailed(Segment *self, void *unused)
{
    uint32_t choice = fm_load(&self->core.header->detailed_traffic_size);
    return choice == FM_UNCHOSEN ? Py_NewRef(Py_None) : PyBool_FromLong(choice == FM_CHOSEN_ON);
}

static int set_detailed(Segment *self, PyObject *value, void *unused)
{
    if (!fm_segment_is_writable(self))
        return -1;
    atomic_store(&self->core.header->detailed_traffic_size,
                 value == Py_True ? FM_CHOSEN_ON : value == Py_False ? FM_CHOSEN_OFF : FM_UNCHOSEN);
    return 0;
}

static PyObject *get_switch(Segment *self, void *unused)
{
    return PyBool_FromLong(!fm_load(&self->core.header->switched_off));
}

static int set_switch(Segment *self, PyObject *value, void *unused)
{
    if (!fm_segment_is_writable(self))
        return -1;
    atomic_store(&self->core.header->switched_off, value != Py_True);
    fm_add(&self->core.header->preamble.change_count, 1);
    return 0;
}

static PyMethodDef methods[] = {
    {"check", FM_METHOD(segment_check), METH_NOARGS, NULL},
    {"advance", FM_METHOD(segment_advance), METH_O, NULL},
    {"alert", FM_METHOD(segment_alert), METH_NOARGS, NULL},
    {"note", FM_METHOD(segment_note), METH_VARARGS, NULL},
    {"troubles", FM_METHOD(segment_troubles), METH_NOARGS, NULL},
    {"is_current", FM_METHOD(segment_is_current), METH_NOARGS, NULL},
    {0},
};

static PyGetSetDef properties[] = {
    {.name = "path", .get = (getter)get_path},
    {.name = "identity", .get = (getter)get_identity},
    {.name = "detailed_traffic_size", .get = (getter)get_detailed, .set = (setter)set_detailed},
    {.name = "switched_on", .get = (getter)get_switch, .set = (setter)set_switch},
    {.name = "shape", .get = (getter)get_shape},
    {.name = "now_ns", .get = (getter)get_now},
    {.name = "size", .get = (getter)get_size},
    {.name = "used", .get = (getter)get_used},
    {.name = "is_discarded", .get = (getter)get_is_discarded},
    {.name = "retire_after", .get = (getter)get_retire_after, .set = (setter)set_retire_after},
    {.name = "attachments", .get = (getter)get_attachments},
    {.name = "sweep", .get = (getter)get_sweep},
    WORD(filling_until),
    WORD(carried_to),
    WORD(carried_at),
    {0},
};

PyTypeObject fm_segment_type =
    FM_TYPE("forkmeter._native.Segment", Segment, .tp_new = segment_new,
            .tp_dealloc = (destructor)segment_dealloc, .tp_methods = methods, .tp_getset = properties);
