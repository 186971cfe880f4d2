/* Copy the app's own metrics out of a segment. _native.pyi describes the rows. */
#include "python/reading/reading.h"
#include "core/samples/samples.h"
#include "core/segment/lanes.h"

/* Only a text that moves during every one of them is missed. */
#define SCANS 4

static PyObject *values_of(const struct fm_sample_copy *copy)
{
    PyObject *values = PyTuple_New(copy->head.shape.cells);
    for (unsigned i = 0; values && i < copy->head.shape.cells; i++) {
        double number;
        memcpy(&number, copy->body + i * sizeof(struct fm_cell), sizeof number);
        PyObject *value = PyFloat_FromDouble(number);
        if (value)
            PyTuple_SET_ITEM(values, i, value);
        else
            Py_CLEAR(values);
    }
    return values;
}

static bool add_row(const struct fm_segment *segment, PyObject *families, struct fm_sample_copy *copy, uint32_t *alive)
{
    const struct fm_sample_shape *shape = &copy->head.shape;
    struct fm_text descriptor;
    if (!fm_record_at(segment, shape->family, FM_FAMILY, &descriptor))
        return true;
    uint32_t owner = copy->head.owner, *known = &alive[owner % FM_LINE];
    if (owner && *known != owner && fm_owner_is_alive(segment, owner))
        *known = owner;
    const char *labels = (const char *)copy->body + shape->cells * sizeof(struct fm_cell);
    PyObject *key = PyBytes_FromStringAndSize(descriptor.bytes, (Py_ssize_t)descriptor.length), *empty = PyList_New(0);
    PyObject *rows = key && empty ? PyDict_SetDefault(families, key, empty) : NULL;
    PyObject *row = rows ? Py_BuildValue("y#HKONy#", labels, (Py_ssize_t)shape->labels_length, shape->variant,
                                         (unsigned long long)copy->head.tag,
                                         owner && *known == owner ? Py_True : Py_False,
                                         values_of(copy), labels + shape->labels_length, (Py_ssize_t)shape->text_length)
                         : NULL;
    bool added = row && !PyList_Append(rows, row);
    Py_XDECREF(row);
    Py_XDECREF(empty);
    Py_XDECREF(key);
    return added;
}

/* Of a text's copies the newest counts, so it can be read twice. */
static bool is_text(const struct fm_sample_shape *shape) { return !shape->cells && shape->variant < FM_FIRST_EXEMPLAR; }

static PyObject *read_samples(Segment *self, PyObject *descriptor)
{
    const struct fm_segment *segment = &self->core;
    struct fm_sample_table *table = fm_sample_table(segment, false);
    uint32_t family = 0, alive[FM_LINE] = {0};
    if (PyBytes_Check(descriptor) && table) {
        if (!fm_segment_is_writable(self)) /* a look-up marks a damaged segment as such */
            return NULL;
        struct fm_text text = {PyBytes_AS_STRING(descriptor), (size_t)PyBytes_GET_SIZE(descriptor)};
        if (!(family = fm_offset(segment, fm_find(segment, (struct fm_key){FM_FAMILY, 0, text}))))
            table = NULL;
    }
    struct fm_sample_copy *copy = table ? PyMem_Malloc(sizeof *copy) : NULL;
    PyObject *families = table && !copy ? PyErr_NoMemory() : PyDict_New();
    for (int scan = 0; table && families && scan < SCANS; scan++) {
        uint32_t moved = fm_load(&table->texts_moved);
        for (uint32_t position = 0; families && position < segment->settings.index_size; position++)
            if (fm_load(&table->positions[position]) && fm_sample_copy(segment, &table->positions[position], family, copy) &&
                (!scan || is_text(&copy->head.shape)) && !add_row(segment, families, copy, alive))
                Py_CLEAR(families);
        if (fm_load(&table->texts_moved) == moved)
            break;
    }
    PyMem_Free(copy);
    return families;
}

PyMethodDef fm_sample_methods[] = {
    {"read_samples", FM_METHOD(read_samples), METH_O, NULL},
    {0},
};
