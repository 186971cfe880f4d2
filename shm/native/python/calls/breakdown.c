/* Rows are samples, as the app's own metrics have, and so are retired, carried over and bounded in the same way.
 *
 * The process finds them in three levels of dicts: by endpoint, parent and resource. Their keys are exact strs, so no
 * Python code runs in a look-up.
 */
#include "python/calls/breakdown.h"
#include "python/calls/arrival.h"
#include "python/samples/place.h"
#include "python/support/text.h"

/* Then the process forgets them all. A long name weighs as several rows. */
#define MOST_KEPT 32768

#define LABELS 3
#define LONGEST_ESCAPE 6

typedef struct {
    PyObject_HEAD
    struct fm_place place;
} Row;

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

static PyObject *new_row(PyObject *const names[LABELS])
{
    Row *self = PyObject_New(Row, &fm_row_type);
    if (!self)
        return NULL;
    struct fm_place *place = &self->place;
    *place = (struct fm_place){.sharing = FM_SHARING_TOGETHER, .cells = FM_ROW_CELLS};
    const char *overflow = names[2] == fm_empty ? "[\"" FM_OVERFLOW "\",\"\",\"\"]"
                                                : "[\"" FM_OVERFLOW "\",\"" FM_OVERFLOW "\",\"" FM_OVERFLOW "\"]";
    if (!(place->labels = key_of(names)) || !(place->descriptor = PyBytes_FromString(FM_BREAKDOWN)) ||
        !(place->overflow_labels = PyBytes_FromString(overflow)))
        Py_CLEAR(self);
    for (int label = 0; label < LABELS; label++)
        fm_here()->rows_kept += (size_t)PyUnicode_GET_LENGTH(names[label]) / FM_NAME_BYTES;
    fm_here()->rows_kept++;
    return (PyObject *)self;
}

/* A new reference to what `level` has for the name. If that is nothing, a row for `names` or else a further level. */
static inline PyObject *below(PyObject *level, PyObject *name, PyObject *const *names)
{
    PyObject *found = level ? PyDict_GetItemWithError(level, name) : NULL;
    if (found || !level || PyErr_Occurred())
        return Py_XNewRef(found);
    if ((found = names ? new_row(names) : PyDict_New()) && PyDict_SetItem(level, name, found))
        Py_CLEAR(found);
    return found;
}

static PyObject *rows_of(PyObject *endpoint)
{
    struct fm_interpreter *here = fm_here();
    if (!here->rows) {
        PyObject *fresh = PyDict_New();
        Py_XSETREF(here->rows, fresh);
    }
    PyObject *all = Py_XNewRef(here->rows), *rows = below(all, endpoint, NULL);
    Py_XDECREF(all);
    return rows;
}

static inline Row *row_for(const struct fm_finished *call)
{
    Endpoint *endpoint = call->endpoint;
    PyObject *name = endpoint ? endpoint->name : fm_empty;
    bool is_directly_under = call->parent == fm_empty && call->resource != fm_empty;
    PyObject *const names[LABELS] = {name, is_directly_under ? name : call->parent, call->resource};
    if (fm_unlikely(fm_here()->rows_kept >= MOST_KEPT)) {
        fm_here()->rows_kept = 0;
        Py_CLEAR(fm_here()->rows);
        if (endpoint)
            Py_CLEAR(endpoint->rows);
    }
    PyObject *by_parent = endpoint && endpoint->rows ? Py_NewRef(endpoint->rows) : rows_of(names[0]);
    if (endpoint && !endpoint->rows)
        endpoint->rows = Py_XNewRef(by_parent);
    PyObject *by_resource = below(by_parent, names[1], NULL), *row = below(by_resource, names[2], names);
    Py_XDECREF(by_resource);
    Py_XDECREF(by_parent);
    return (Row *)row;
}

static inline double ticks(int64_t time) { return (double)((time + FM_TICK_NS / 2) / FM_TICK_NS); }

int fm_breakdown_add(const struct fm_finished *call)
{
    int kept = fm_unlikely(call->endpoint && call->endpoint->name == fm_empty) ? fm_arrival_keep(call) : 0;
    if (kept)
        return kept < 0 ? -1 : 0;
    Row *row = row_for(call);
    fm_atomic64 *visit;
    int outcome = row ? fm_place_visit(&row->place, &visit) : -1;
    if (outcome > 0) {
        Attachment *attachment = fm_here()->attachment;
        _Atomic double *cell = row->place.values->cell;
        fm_cell_add(&cell[FM_ROW_CALLS], (double)call->count);
        fm_cell_add(&cell[FM_ROW_TICKS], ticks(call->elapsed));
        if (call->own > 0)
            fm_cell_add(&cell[FM_ROW_OWN_TICKS], ticks(call->own));
        if (call->failed)
            fm_cell_add(&cell[FM_ROW_ERRORS], (double)call->count);
        if (fm_unlikely(row->place.overflowed))
            fm_note(&attachment->segment->core, FM_TROUBLE_LABEL_SET_OVERFLOW, 1);
        fm_end_visit(attachment, visit);
    }
    Py_XDECREF(row);
    return outcome < 0 ? -1 : 0;
}

static void row_dealloc(Row *self)
{
    Py_XDECREF(self->place.descriptor);
    Py_XDECREF(self->place.labels);
    Py_XDECREF(self->place.overflow_labels);
    PyObject_Free(self);
}

PyTypeObject fm_row_type = FM_TYPE("forkmeter._native.Row", Row, .tp_dealloc = (destructor)row_dealloc);
