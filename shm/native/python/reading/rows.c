/* The rows that readers return, and the listing that they all begin with. _native.pyi describes the rows. */
#include "python/reading/rows.h"

#include <stdlib.h>

/* A retry needs a sweep to retire something during one read, which they do once a minute by default. */
#define READ_TRIES 32

PyTypeObject fm_reading_type, fm_series_type, fm_window_type, fm_node_type, fm_lane_type, fm_seconds_type;

PyObject *fm_make_row(PyTypeObject *type, PyObject **items, size_t count)
{
    PyObject *row = PyErr_Occurred() ? NULL : type ? PyStructSequence_New(type) : PyTuple_New((Py_ssize_t)count);
    for (size_t i = 0; i < count; i++) {
        if (!items[i])
            Py_CLEAR(row);
        if (row)
            PyTuple_SET_ITEM(row, (Py_ssize_t)i, items[i]);
        else
            Py_XDECREF(items[i]);
    }
    /* No row is part of a cycle, and the garbage collector would walk 100,000 of them again and again. */
    if (row && PyObject_GC_IsTracked(row))
        PyObject_GC_UnTrack(row);
    return row;
}

bool fm_append(PyObject *list, PyObject *row)
{
    bool added = row && !PyList_Append(list, row);
    Py_XDECREF(row);
    return added;
}

PyObject *fm_window_row(const struct fm_window *window)
{
    const uint64_t *field = window->field;
    return ROW(&fm_window_type, COUNT(field[FM_PASSED]), COUNT(field[FM_BLOCKED]), COUNT(field[FM_FINISHED]),
               COUNT(field[FM_FAILED]), COUNT(field[FM_MICROSECONDS]));
}

PyObject *fm_words_row(const struct fm_words *list)
{
    return list->lacks_memory
               ? PyErr_NoMemory()
               : PyBytes_FromStringAndSize((char *)list->words, (Py_ssize_t)(list->count * sizeof(uint64_t)));
}

bool fm_was_read(enum fm_read outcome)
{
    if (outcome == FM_READ_NO_MEMORY)
        PyErr_NoMemory();
    return outcome == FM_READ;
}

PyObject *fm_read_table(Segment *self, enum fm_table table, uint32_t used_since, fm_table_reader read, void *wishes)
{
    const struct fm_segment *segment = &self->core;
    PyObject *result = NULL;
    for (int tries = 1; !PyErr_Occurred(); tries++) {
        struct fm_listing listing;
        if (fm_was_read(fm_list(segment, table, used_since, &listing)))
            result = read(segment, &listing, wishes);
        free(listing.records);
        if (fm_listing_holds(segment, &listing) || (result && tries == READ_TRIES))
            break;
        Py_CLEAR(result);
        if (tries == READ_TRIES)
            break;
    }
    if (!fm_intact(segment))
        Py_CLEAR(result);
    if (!result && !PyErr_Occurred())
        PyErr_Format(fm_here()->damaged_error, "%U is damaged or truncated", self->path);
    return result;
}

static bool add_row_type(PyObject *module, PyTypeObject *type, const char *name, PyStructSequence_Field *fields)
{
    PyStructSequence_Desc description = {.name = name, .fields = fields};
    while (fields[description.n_in_sequence].name)
        description.n_in_sequence++;
    return (type->tp_name || !PyStructSequence_InitType2(type, &description)) && !PyModule_AddType(module, type);
}

#define F(field) {.name = #field}

int fm_rows_init(PyObject *module)
{
    static PyStructSequence_Field reading[] = {F(now_ns), F(contexts), F(nodes), F(series), F(lanes), F(retired), {0}};
    static PyStructSequence_Field series[] = {
        F(ordinal), F(context), F(resource), F(inbound), F(origin), F(request_code), F(calls), F(blocked),
        F(errors), F(abandoned), F(in_flight), F(received), F(sent), F(reply_bytes), F(ticks), F(buckets),
        F(last_second), F(second), F(minute), F(is_remainder), F(born_ms), F(fine), {0}};
    static PyStructSequence_Field window[] = {F(passed), F(blocked), F(finished), F(failed), F(microseconds), {0}};
    static PyStructSequence_Field node[] = {F(context), F(resource), F(parent), {0}};
    static PyStructSequence_Field lane[] = {
        F(number), F(pid), F(pid_namespace), F(in_flight), F(calls), F(complaints), F(deployment), {0}};
    static PyStructSequence_Field seconds[] = {
        F(ordinal), F(resource), F(inbound), F(origin), F(request_code), F(seconds), F(settled), F(calls_since),
        F(received), F(sent), F(latest), F(durations), {0}};
    bool made = add_row_type(module, &fm_seconds_type, "forkmeter._native.Seconds", seconds) &&
                add_row_type(module, &fm_reading_type, "forkmeter._native.Reading", reading) &&
                add_row_type(module, &fm_series_type, "forkmeter._native.Series", series) &&
                add_row_type(module, &fm_window_type, "forkmeter._native.Window", window) &&
                add_row_type(module, &fm_node_type, "forkmeter._native.Node", node) &&
                add_row_type(module, &fm_lane_type, "forkmeter._native.Lane", lane);
    return made ? 0 : -1;
}
