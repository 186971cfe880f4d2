/* Rows are samples, as the app's own metrics have, and so are retired, carried over and bounded in the same way.
 *
 * The process finds them in a table of its own, by the three names. No Python code runs while that is in use.
 */
#include "python/calls/breakdown.h"
#include "python/samples/place.h"
#include "python/support/text.h"

/* Then the process forgets them all. A long name weighs as several rows. */
#define MOST_KEPT 32768

#define FIRST_SIZE 64
#define MOST_EARLY 256
#define LABELS 3
#define LONGEST_ESCAPE 6

typedef struct {
    PyObject_HEAD
    size_t hash;
    PyObject *names[LABELS];
    int64_t fresh_until; /* as the place's, but on the segment's clock, which a call has just read */
    struct fm_place place;
} Row;

typedef struct {
    PyObject_VAR_HEAD
    size_t weight;
    Row *rows[]; /* open addressing, and at most half full */
} Rows;

/* As JSON, like any sample's labels, and cut as the series' names are. */
static PyObject *key_of(PyObject *const names[LABELS])
{
    char key[LABELS * (LONGEST_ESCAPE * FM_NAME_BYTES + 3) + 2], *end = key;
    for (int label = 0; label < LABELS; label++) {
        struct fm_name name;
        if (!fm_encode(names[label], FM_NAME_BYTES, &name))
            return NULL;
        *end++ = label ? ',' : '[';
        *end++ = '"';
        for (size_t i = 0; i < name.length; i++) {
            unsigned char byte = (unsigned char)name.bytes[i];
            if (byte < ' ' || byte == '"' || byte == '\\')
                end += snprintf(end, LONGEST_ESCAPE + 1, "\\u%04x", byte);
            else
                *end++ = (char)byte;
        }
        *end++ = '"';
    }
    *end++ = ']';
    return PyBytes_FromStringAndSize(key, end - key);
}

static Row *new_row(PyObject *const names[LABELS], size_t hash)
{
    Row *self = PyObject_New(Row, &fm_row_type);
    if (!self)
        return NULL;
    self->hash = hash;
    self->fresh_until = 0;
    for (int label = 0; label < LABELS; label++)
        self->names[label] = Py_NewRef(names[label]);
    struct fm_place *place = &self->place;
    *place = (struct fm_place){.sharing = FM_SHARING_TOGETHER, .cells = FM_ROW_CELLS};
    const char *overflow = names[2] == fm_empty ? "[\"" FM_OVERFLOW "\",\"\",\"\"]"
                                                : "[\"" FM_OVERFLOW "\",\"" FM_OVERFLOW "\",\"" FM_OVERFLOW "\"]";
    if (!(place->labels = key_of(names)) || !(place->descriptor = PyBytes_FromString(FM_BREAKDOWN)) ||
        !(place->overflow_labels = PyBytes_FromString(overflow)))
        Py_CLEAR(self);
    return self;
}

FM_ALWAYS_INLINE Row **position_for(Rows *table, PyObject *const names[LABELS], size_t hash)
{
    for (size_t at = hash;; at++) {
        Row **position = &table->rows[at & ((size_t)Py_SIZE(table) - 1)], *row = *position;
        if (!row || (row->hash == hash && fm_same(row->names[0], names[0]) && fm_same(row->names[1], names[1]) &&
                     fm_same(row->names[2], names[2])))
            return position;
    }
}

static Rows *table_with_room(void)
{
    Rows *old = (Rows *)fm_here()->rows;
    bool keeps = old && old->weight < MOST_KEPT;
    if (keeps && 2 * old->weight < (size_t)Py_SIZE(old))
        return old;
    Rows *table = (Rows *)PyType_GenericAlloc(&fm_rows_type, keeps ? 2 * Py_SIZE(old) : FIRST_SIZE);
    if (!table)
        return NULL;
    table->weight = keeps ? old->weight : 0;
    for (Py_ssize_t i = 0; keeps && i < Py_SIZE(old); i++)
        if (old->rows[i])
            *position_for(table, old->rows[i]->names, old->rows[i]->hash) = (Row *)Py_NewRef(old->rows[i]);
    Py_XSETREF(fm_here()->rows, (PyObject *)table);
    return table;
}

FM_NEVER_INLINE Row *keep_new_row(PyObject *endpoint, PyObject *parent, PyObject *resource, size_t hash)
{
    PyObject *const names[LABELS] = {endpoint, parent, resource};
    Rows *table = table_with_room();
    Row *row = table ? new_row(names, hash) : NULL;
    if (!row)
        return NULL;
    table->weight++;
    for (int label = 0; label < LABELS; label++)
        table->weight += (size_t)PyUnicode_GET_LENGTH(names[label]) / FM_NAME_BYTES;
    return *position_for(table, names, hash) = row;
}

/* A borrowed reference. */
FM_ALWAYS_INLINE Row *row_for(PyObject *endpoint, PyObject *parent, PyObject *resource)
{
    uint64_t sum = fm_hash_of_name(endpoint) + 3 * fm_hash_of_name(parent) + 5 * fm_hash_of_name(resource);
    size_t hash = (size_t)(sum * UINT64_C(0x9e3779b97f4a7c15) >> 32);
    Rows *table = (Rows *)fm_here()->rows;
    Row *row = table ? *position_for(table, (PyObject *[]){endpoint, parent, resource}, hash) : NULL;
    return fm_unlikely(!row) ? keep_new_row(endpoint, parent, resource, hash) : row;
}

static inline double ticks(int64_t time) { return (double)((time + FM_TICK_NS / 2) / FM_TICK_NS); }

/* Within a visit. */
FM_ALWAYS_INLINE void add_to(const Row *row, const struct fm_finished *call)
{
    _Atomic double *cell = row->place.values->cell;
    fm_cell_add(&cell[FM_ROW_CALLS], (double)call->calls);
    fm_cell_add(&cell[FM_ROW_TICKS], ticks(call->elapsed));
    if (call->own > 0)
        fm_cell_add(&cell[FM_ROW_OWN_TICKS], ticks(call->own));
    if (call->errors)
        fm_cell_add(&cell[FM_ROW_ERRORS], (double)call->errors);
    if (call->batched)
        fm_cell_add(&cell[FM_ROW_BATCHED], (double)call->batched);
    if (fm_unlikely(row->place.overflowed))
        fm_note(&fm_here()->attachment->segment->core, FM_TROUBLE_LABEL_SET_OVERFLOW, 1);
}

FM_NEVER_INLINE int find_and_add(Row *row, struct fm_finished call)
{
    fm_atomic64 *visit;
    Py_INCREF(row); /* Python code can run, and make the process forget it */
    int outcome = fm_place_find(&row->place, &visit);
    if (outcome > 0) {
        row->fresh_until = row->place.fresh_until ? fm_here()->attachment->check_at : 0;
        add_to(row, &call);
        fm_end_visit(fm_here()->attachment, visit);
    }
    Py_DECREF(row);
    return outcome < 0 ? -1 : 0;
}

static struct fm_finished *early_for(Endpoint *endpoint, PyObject *parent, PyObject *resource)
{
    for (struct fm_finished *sum = endpoint->early; sum && sum < endpoint->early + endpoint->early_count; sum++)
        if (fm_same(sum->parent, parent) && fm_same(sum->resource, resource))
            return sum;
    return NULL;
}

/* Until the endpoint has a name, its calls are added up in the process. */
FM_NEVER_INLINE int keep_early(Endpoint *endpoint, struct fm_finished call)
{
    struct fm_finished *sum = early_for(endpoint, call.parent, call.resource);
    if (!sum) {
        bool fits = endpoint->early_count < MOST_EARLY;
        PyObject *parent = fits ? call.parent : fm_empty;
        PyObject *resource = fits ? Py_NewRef(call.resource) : PyUnicode_FromString(FM_OVERFLOW);
        if (resource && !(sum = early_for(endpoint, parent, resource)) &&
            (sum = PyMem_Realloc(endpoint->early, (endpoint->early_count + 1) * sizeof *sum))) {
            endpoint->early = sum;
            sum += endpoint->early_count++;
            *sum = (struct fm_finished){Py_NewRef(parent), Py_NewRef(resource)};
        }
        Py_XDECREF(resource);
    }
    if (!sum)
        return PyErr_NoMemory(), -1;
    sum->calls += call.calls;
    sum->errors += call.errors;
    sum->batched += call.batched;
    sum->elapsed += call.elapsed;
    return 0;
}

int fm_breakdown_add(Endpoint *endpoint, const struct fm_finished *call, int64_t now)
{
    PyObject *name = endpoint ? endpoint->name : fm_empty;
    if (fm_unlikely(name == fm_empty) && fm_endpoint_is_open(endpoint))
        return keep_early(endpoint, *call);
    PyObject *parent = call->parent == fm_empty && call->resource != fm_empty ? name : call->parent;
    if (fm_unlikely(name == fm_empty) && parent == fm_empty) /* its request never became a call */
        return 0;
    Row *row = row_for(name, parent, call->resource);
    if (!row)
        return -1;
    Attachment *attachment = fm_here()->attachment;
    if (now < row->fresh_until && attachment && row->place.attachment_id == attachment->attachment_id &&
        attachment->fork_count == *fm_fork_count) {
        fm_atomic64 *visit = fm_begin_visit(attachment);
        bool is_there = row->place.sweeps == attachment->seat.sweeps && !fm_is_retired(row->place.sample);
        if (is_there)
            add_to(row, call);
        fm_end_visit(attachment, visit);
        if (is_there)
            return 0;
    }
    return find_and_add(row, *call);
}

int fm_breakdown_add_early(Endpoint *endpoint, int64_t now)
{
    int outcome = 0;
    for (size_t i = 0; i < endpoint->early_count && !outcome; i++)
        outcome = fm_breakdown_add(endpoint, &endpoint->early[i], now);
    return outcome;
}

static void row_dealloc(Row *self)
{
    for (int label = 0; label < LABELS; label++)
        Py_DECREF(self->names[label]);
    Py_XDECREF(self->place.descriptor);
    Py_XDECREF(self->place.labels);
    Py_XDECREF(self->place.overflow_labels);
    PyObject_Free(self);
}

static void rows_dealloc(Rows *self)
{
    for (Py_ssize_t i = 0; i < Py_SIZE(self); i++)
        Py_XDECREF(self->rows[i]);
    PyObject_Free(self);
}

PyTypeObject fm_row_type = FM_TYPE("forkmeter._native.Row", Row, .tp_dealloc = (destructor)row_dealloc);
PyTypeObject fm_rows_type =
    FM_TYPE("forkmeter._native.Rows", Rows, .tp_itemsize = sizeof(Row *), .tp_dealloc = (destructor)rows_dealloc);
