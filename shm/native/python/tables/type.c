#include "python/tables/type.h"
#include "python/tables/formats.h"

static bool read_numbers(PyObject *tuple, double *numbers)
{
    if (PyTuple_GET_SIZE(tuple) > FM_MOST_CELLS)
        return PyErr_Format(PyExc_ValueError, "no row has so many numbers");
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(tuple); i++)
        numbers[i] = PyFloat_AsDouble(PyTuple_GET_ITEM(tuple, i));
    return !PyErr_Occurred();
}

static PyObject *table_new(PyTypeObject *type, PyObject *args, PyObject *keywords)
{
    static char *names[] = {"labels", "values", "gauge", "forgets_the_dead", "bounds", "zero_threshold", NULL};
    unsigned short labels, values = 1;
    int gauge = -1, forgets = 0;
    PyObject *bounds = NULL;
    double zero_threshold = 0;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "H|H$ipO!d", names, &labels, &values, &gauge, &forgets,
                                     &PyTuple_Type, &bounds, &zero_threshold))
        return NULL;
    if (!values || values > FM_MOST_CELLS || (bounds && (values != 1 || PyTuple_GET_SIZE(bounds) >= FM_MOST_CELLS - 1)))
        return PyErr_Format(PyExc_ValueError, "no table has this shape");
    Table *self = (Table *)type->tp_alloc(type, 0);
    if (!self)
        return NULL;
    self->is_gauge = gauge >= 0 && gauge <= FM_MERGE_BY_LANE && !bounds;
    self->merge = self->is_gauge ? (enum fm_merge)gauge : FM_MERGE_SUM;
    self->label_count = labels + (self->merge == FM_MERGE_BY_LANE);
    self->value_count = self->is_gauge ? 2 : values;
    self->forgets_the_dead = forgets;
    self->is_histogram = bounds;
    self->keeps_fine = (self->zero_threshold = zero_threshold) > 0;
    self->bound_count = bounds ? (size_t)PyTuple_GET_SIZE(bounds) : 0;
    if (!(self->bounds = calloc(self->bound_count + 1, sizeof(double))))
        PyErr_NoMemory();
    if (!self->bounds || (bounds && !read_numbers(bounds, self->bounds)))
        Py_CLEAR(self);
    return (PyObject *)self;
}

static void table_dealloc(Table *self)
{
    void *blocks[] = {self->rows.bytes,      self->texts.bytes, self->counts.bytes,
                      self->exemplars.bytes, self->index,       self->bounds};
    for (size_t i = 0; i < Py_ARRAY_LENGTH(blocks); i++)
        free(blocks[i]);
    Py_TYPE(self)->tp_free(self);
}

bool fm_is_table_of(PyObject *object, unsigned labels, unsigned values)
{
    const Table *table = (const Table *)object;
    return (Py_IS_TYPE(object, &fm_table_type) && table->label_count == labels && table->value_count == values) ||
           PyErr_Format(PyExc_TypeError, "expected a table of %u labels and %u values", labels, values);
}

static bool put_texts(Table *self, PyObject *texts, Py_ssize_t count)
{
    if (PyTuple_GET_SIZE(texts) != count)
        return PyErr_Format(PyExc_ValueError, "expected %zd labels", count);
    for (Py_ssize_t i = 0; i < count; i++) {
        PyObject *bytes = PyUnicode_AsEncodedString(PyTuple_GET_ITEM(texts, i), "utf-8", "backslashreplace");
        if (!bytes) {
            fm_table_cancel(self);
            return false;
        }
        fm_table_put(self, fm_text_in(bytes));
        Py_DECREF(bytes);
    }
    return true;
}

static PyObject *table_add(Table *self, PyObject *args)
{
    PyObject *labels, *given;
    double cells[FM_MOST_CELLS];
    long long born_ms = 0;
    const char *words = "";
    Py_ssize_t length = 0;
    unsigned long long rank = 0;
    unsigned variant = 0;
    int is_alive = true;
    if (!PyArg_ParseTuple(args, "O!O!|Ly#IKp", &PyTuple_Type, &labels, &PyTuple_Type, &given, &born_ms, &words, &length,
                          &variant, &rank, &is_alive) ||
        !read_numbers(given, cells) || !put_texts(self, labels, self->label_count - (self->merge == FM_MERGE_BY_LANE)))
        return NULL;
    struct fm_words fine = {(uint64_t *)words, (size_t)length / sizeof(uint64_t)};
    struct fm_sample_values sample = {variant, rank, is_alive, cells, (size_t)PyTuple_GET_SIZE(given), born_ms, &fine};
    if (!fm_table_add_sample(self, &sample))
        return PyErr_Format(PyExc_ValueError, "this table's rows have other numbers");
    return fm_table_is_whole(self) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *table_add_exemplar(Table *self, PyObject *args)
{
    PyObject *labels, *its_labels;
    unsigned bucket;
    double value, time;
    if (!PyArg_ParseTuple(args, "O!IO!dd", &PyTuple_Type, &labels, &bucket, &PyTuple_Type, &its_labels, &value,
                          &time) ||
        !put_texts(self, labels, self->label_count))
        return NULL;
    struct fm_row *row = fm_table_add(self, NULL, 0, false);
    if (row && put_texts(self, its_labels, PyTuple_GET_SIZE(its_labels) / 2 * 2))
        fm_table_exemplify(self, row, bucket, value, time);
    return fm_table_is_whole(self) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *table_having(Table *self, PyObject *args)
{
    unsigned short labels;
    if (!PyArg_ParseTuple(args, "H", &labels))
        return NULL;
    if (!labels || labels > self->label_count || self->is_histogram)
        return PyErr_Format(PyExc_ValueError, "expected some of a plain table's labels");
    Table *part = (Table *)PyObject_CallFunction((PyObject *)Py_TYPE(self), "HI", labels, self->value_count);
    for (size_t at = 0; part && at < self->count; at++) {
        const struct fm_row *row = fm_row_at(self, at);
        unsigned used = 0;
        for (unsigned column = 0; column < self->label_count; column++)
            used = fm_label_of(self, row, column).length ? column + 1 : used;
        for (unsigned column = 0; used == labels && column < labels; column++)
            fm_table_put(part, fm_label_of(self, row, column));
        if (used == labels)
            fm_table_add(part, row->values, row->born_ms, true);
    }
    if (part && !fm_table_is_whole(part))
        Py_CLEAR(part);
    return (PyObject *)part;
}

static PyObject *texts_row(const Table *self, struct fm_texts texts)
{
    Py_ssize_t count = 0;
    for (struct fm_texts rest = texts; rest.length; count++)
        fm_next_text(self, &rest);
    PyObject *row = PyTuple_New(count);
    for (Py_ssize_t i = 0; row && i < count; i++) {
        struct fm_text text = fm_next_text(self, &texts);
        PyObject *item = PyUnicode_FromStringAndSize(text.bytes, (Py_ssize_t)text.length);
        if (!item || PyTuple_SetItem(row, i, item))
            Py_CLEAR(row);
    }
    return row;
}

static PyObject *numbers_row(const double *numbers, size_t count)
{
    PyObject *row = PyTuple_New((Py_ssize_t)count);
    for (size_t i = 0; row && i < count; i++) {
        PyObject *item = PyFloat_FromDouble(numbers[i]);
        if (!item || PyTuple_SetItem(row, (Py_ssize_t)i, item))
            Py_CLEAR(row);
    }
    return row;
}

static PyObject *exemplars_row(const Table *self, const struct fm_row *row)
{
    PyObject *found = PyList_New(0);
    FM_EACH(struct fm_row_exemplar, exemplar, self->exemplars, row->exemplars) {
        PyObject *item = found ? Py_BuildValue("INdd", exemplar->bucket, texts_row(self, exemplar->labels),
                                               exemplar->value, exemplar->time)
                               : NULL;
        if (!item || PyList_Append(found, item))
            Py_CLEAR(found);
        Py_XDECREF(item);
    }
    return found;
}

static Py_ssize_t table_length(Table *self) { return (Py_ssize_t)self->count; }

static PyObject *table_item(Table *self, Py_ssize_t position)
{
    if (position < 0 || (size_t)position >= self->count)
        return PyErr_Format(PyExc_IndexError, "there is no such row");
    const struct fm_row *row = fm_row_at(self, (size_t)position);
    double cumulative[FM_MOST_CELLS];
    fm_cumulate(self, row, cumulative);
    return Py_BuildValue("NNNN", texts_row(self, row->labels), numbers_row(row->values, self->value_count),
                         numbers_row(cumulative, self->is_histogram ? self->bound_count + 1 : 0),
                         exemplars_row(self, row));
}

static PyMethodDef methods[] = {
    {"add", FM_METHOD(table_add), METH_VARARGS, NULL},
    {"add_exemplar", FM_METHOD(table_add_exemplar), METH_VARARGS, NULL},
    {"having", FM_METHOD(table_having), METH_VARARGS, NULL},
    {"text", FM_METHOD(fm_table_text), METH_VARARGS, NULL},
    {"protobuf", FM_METHOD(fm_table_protobuf), METH_VARARGS, NULL},
    {"otlp", FM_METHOD(fm_table_otlp), METH_VARARGS, NULL},
    {0},
};

static PySequenceMethods as_sequence = {.sq_length = (lenfunc)table_length, .sq_item = (ssizeargfunc)table_item};

PyTypeObject fm_table_type = FM_TYPE("forkmeter._native.Table", Table, .tp_new = table_new,
                                     .tp_dealloc = (destructor)table_dealloc, .tp_methods = methods,
                                     .tp_as_sequence = &as_sequence);
