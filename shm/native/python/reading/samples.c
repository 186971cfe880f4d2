/* Copy out the app's own metrics. */
#include "python/reading/reading.h"
#include "core/samples/samples.h"
#include "core/segment/lanes.h"

struct reader {
    PyObject *wanted; /* a definition, or None for all */
    unsigned long long without;
    uint32_t alive[256]; /* spares a system call for every gauge's value */
};

static PyObject *bytes_of(struct fm_text text)
{
    return PyBytes_FromStringAndSize(text.bytes, (Py_ssize_t)text.length);
}

static bool is_alive(const struct fm_segment *segment, struct reader *reader, uint32_t holder)
{
    uint32_t *known = &reader->alive[holder % Py_ARRAY_LENGTH(reader->alive)];
    if (holder && *known != holder && fm_owner_is_alive(segment, holder))
        *known = holder;
    return holder && *known == holder;
}

/* None if it has nothing to show. What was carried over ranks below all that was written here. */
static PyObject *sample_row(const struct fm_segment *segment, struct reader *reader, struct fm_sample *sample,
                            struct fm_text key, struct fm_text labels, struct fm_source source)
{
    /* The holder first: a new one sets the values before its name, so a dead one's are never taken for live. */
    bool alive = is_alive(segment, reader, fm_load(&sample->holder));
    size_t cells = fm_cells_of(sample, key);
    uint64_t rank = fm_load(&sample->record.tag) & ~FM_TAG_MARK;
    PyObject *values[FM_MOST_CELLS], *text = NULL;
    FM_STEADILY(segment) {
        struct fm_text stored_text = FM_TEXT("");
        struct fm_stored_text *stored = fm_text_of_part(segment, sample, &stored_text);
        Py_XSETREF(text, cells || stored ? bytes_of(stored_text) : Py_NewRef(Py_None));
        rank = stored ? stored->number : rank;
    }
    if (!text || text == Py_None)
        return text;
    cells = cells < FM_MOST_CELLS ? cells : FM_MOST_CELLS;
    for (size_t i = 0; i < cells; i++)
        values[i] = PyFloat_FromDouble(fm_load(&sample->cell[i]));
    return ROW(NULL, bytes_of(labels), COUNT((uint16_t)source.detail), COUNT(source.segment ? 0 : rank),
               PyBool_FromLong(alive), fm_make_row(NULL, values, cells), text);
}

static bool add_row(const struct fm_segment *segment, struct reader *reader, const struct fm_listed *listed,
                    PyObject *families)
{
    struct fm_text key, definition, labels = FM_TEXT("");
    struct fm_sample *sample = fm_listed_record(segment, listed, &key);
    struct fm_source source = sample && listed->kind == FM_PART ? fm_source_in(key) : (struct fm_source){0};
    if (!sample || !fm_follow(segment, sample->family, FM_FAMILY, &definition) ||
        (reader->without && source.segment == reader->without) ||
        (PyBytes_Check(reader->wanted) && !fm_same_text(definition, (struct fm_text){PyBytes_AS_STRING(reader->wanted),
                                                                                     (size_t)Py_SIZE(reader->wanted)})))
        return true;
    if (listed->kind == FM_SAMPLE)
        labels = key;
    else if (!fm_same_ref(sample->record.owner, sample->family) &&
             !fm_follow(segment, sample->record.owner, FM_SAMPLE, &labels))
        return true;

    struct fm_ref owner = sample->record.owner;
    PyObject *name = bytes_of(definition), *empty = PyList_New(0);
    PyObject *row = sample_row(segment, reader, sample, key, labels, source);
    /* It can be removed, and its memory used again, at any time. */
    atomic_thread_fence(memory_order_acquire);
    bool counts =
        row && row != Py_None && fm_listed_record(segment, listed, NULL) && fm_follow(segment, owner, 0, NULL);
    PyObject *rows = counts && name && empty ? PyDict_SetDefault(families, name, empty) : NULL;
    if (rows)
        PyList_Append(rows, row);
    Py_XDECREF(row);
    Py_XDECREF(empty);
    Py_XDECREF(name);
    return !PyErr_Occurred();
}

static PyObject *read_all(const struct fm_segment *segment, const struct fm_listing *listing, void *reader)
{
    PyObject *families = PyDict_New();
    for (size_t i = 0; families && i < listing->count; i++) {
        const struct fm_listed *listed = &listing->records[i];
        if (listed->standing == FM_SHOWN && (listed->kind == FM_SAMPLE || listed->kind == FM_PART) &&
            !add_row(segment, reader, listed, families))
            Py_CLEAR(families);
    }
    return families;
}

static PyObject *read_samples(Segment *self, PyObject *args)
{
    struct reader reader = {0};
    if (!PyArg_ParseTuple(args, "O|K", &reader.wanted, &reader.without))
        return NULL;
    return fm_read_table(self, FM_OWN, 0, read_all, &reader);
}

PyMethodDef fm_sample_methods[] = {{"read_samples", FM_METHOD(read_samples), METH_VARARGS, NULL}, {0}};
