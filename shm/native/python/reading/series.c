/* Copy a segment's figures out as Python values. _native.pyi describes the rows.
 *
 * Each function here returns NULL or false either with an error set, or without
 * one when it met something that no writer would have stored.
 */
#include "python/reading/reading.h"
#include "python/support/text.h"
#include "core/limits/controls.h"

static PyTypeObject reading_type, series_type, window_type, node_type, lane_type, seconds_type;

struct reader {
    const struct fm_segment *segment;
    int64_t now;
    bool windows;
    uint64_t *in_flight, *abandoned;
    PyObject *contexts, *nodes, *series, *lanes;
    int64_t first_second, used_since;
    struct fm_series **by_ordinal;
};

/* Steals the items, any of which may be NULL. */
static PyObject *make_row(PyTypeObject *type, PyObject **items, size_t count)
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

#define ROW(type, ...) \
    make_row(type, (PyObject *[]){__VA_ARGS__}, sizeof((PyObject *[]){__VA_ARGS__}) / sizeof(PyObject *))
#define COUNT(value) PyLong_FromUnsignedLongLong(value)

static bool append(PyObject *list, PyObject *row)
{
    bool added = row && !PyList_Append(list, row);
    Py_XDECREF(row);
    return added;
}

/* Pairs of code and count. The counts were loaded first, so each one's code is there. */
static PyObject *by_code(const struct fm_segment *segment, fm_atomic64 *table, unsigned positions,
                         const uint64_t *counts)
{
    PyObject *pairs[FM_RESPONSE_CODES];
    size_t found = 0;
    for (unsigned position = 0; position < positions; position++) {
        char scratch[FM_CODE_INLINE];
        struct fm_text text;
        if (counts[position])
            pairs[found++] = fm_code_text(segment, table, positions, position, scratch, &text)
                                 ? ROW(NULL, fm_decode(text), COUNT(counts[position]))
                                 : NULL;
    }
    return make_row(NULL, pairs, found);
}
_Static_assert(FM_BLOCK_KINDS <= FM_RESPONSE_CODES, "by_code() has room for the larger table");

PyObject *fm_window_row(const struct fm_window *window)
{
    const uint64_t *field = window->field;
    return ROW(&window_type, COUNT(field[FM_PASSED]), COUNT(field[FM_BLOCKED]), COUNT(field[FM_FINISHED]),
               COUNT(field[FM_FAILED]), COUNT(field[FM_MICROSECONDS]));
}

static PyObject *window_row(const struct reader *reader, const struct fm_window *window)
{
    return reader->windows ? fm_window_row(window) : Py_NewRef(Py_None);
}

static PyObject *series_row(struct reader *reader, uint32_t offset)
{
    const struct fm_segment *segment = reader->segment;
    struct fm_text key;
    struct fm_names names;
    struct fm_series *series = fm_record_at(segment, offset, FM_SERIES, &key);
    if (!series || !fm_series_names(segment, key, series->record.owner, &names))
        return NULL;
    uint32_t ordinal = *(volatile uint32_t *)&series->ordinal;
    if (ordinal >= segment->settings.max_series)
        return NULL;

    size_t bucket_count = segment->settings.bound_count + 1;
    uint64_t failed = 0, requests = 0, replies = 0, ticks = fm_load(&series->batch_ticks);
    uint64_t finished[FM_RESPONSE_CODES] = {0}, buckets[FM_MAX_BOUNDS + 1] = {0}, blocked[FM_BLOCK_KINDS];
    uint64_t reply_bytes[FM_RESPONSE_CODES] = {0};
    for (unsigned number = 0; number < FM_STRIPES; number++) {
        struct fm_stripe *stripe = fm_stripe(segment, series, number);
        /* An exit adds to `finished` first and this reads it last, so errors never outnumber calls. */
        failed += fm_load(&stripe->failed);
        requests += fm_load(&stripe->request_bytes);
        for (unsigned i = 0; i < (number ? FM_COMMON_CODES : FM_RESPONSE_CODES); i++)
            reply_bytes[i] += fm_load(fm_reply_bytes(series, stripe, i));
        ticks += fm_load(&stripe->ticks);
        for (size_t i = 0; i < bucket_count; i++)
            buckets[i] += fm_load(&stripe->buckets[i]);
        for (unsigned i = 0; i < FM_RESPONSE_CODES; i++)
            finished[i] += fm_load(&stripe->finished[i]);
    }
    for (unsigned i = 0; i < FM_RESPONSE_CODES; i++)
        replies += reply_bytes[i];
    for (unsigned i = 0; i < FM_BLOCK_KINDS; i++)
        blocked[i] = fm_load(&series->blocked[i]);
    struct fm_window second, minute;
    if (reader->windows)
        fm_ring_windows(segment, series, &reader->now, &second, &minute);

    PyObject *cumulative[FM_MAX_BOUNDS + 1];
    uint64_t so_far = 0;
    for (size_t i = 0; i < bucket_count; i++)
        cumulative[i] = i && !buckets[i] ? Py_XNewRef(cumulative[i - 1]) : COUNT(so_far += buckets[i]);
    return ROW(&series_type, COUNT(ordinal), fm_decode(names.context), fm_decode(names.resource),
               PyBool_FromLong(names.inbound), fm_decode(names.origin), fm_decode(names.request_code),
               by_code(segment, series->response_codes, FM_RESPONSE_CODES, finished),
               by_code(segment, series->block_kinds, FM_BLOCK_KINDS, blocked), COUNT(failed),
               COUNT(reader->abandoned[ordinal]), COUNT(reader->in_flight[ordinal]),
               COUNT(names.inbound ? requests : replies), COUNT(names.inbound ? replies : requests),
               by_code(segment, series->response_codes, FM_RESPONSE_CODES, reply_bytes), COUNT(ticks),
               make_row(NULL, cumulative, bucket_count),
               PyLong_FromLongLong(fm_load(&series->head) / 2), window_row(reader, &second),
               window_row(reader, &minute));
}

static PyObject *node_row(const struct fm_segment *segment, uint32_t offset)
{
    struct fm_names names, above;
    struct fm_node *node = fm_at(segment, offset, sizeof *node);
    if (!node || !fm_node_names(segment, offset, &names))
        return NULL;
    uint32_t parent = *(volatile uint32_t *)&node->parent;
    if (parent && !fm_node_names(segment, parent, &above))
        return NULL;
    return ROW(&node_type, fm_decode(names.context), fm_decode(names.resource),
               parent ? fm_decode(above.resource) : Py_NewRef(Py_None));
}

static bool read_record(struct reader *reader, uint32_t offset)
{
    const struct fm_segment *segment = reader->segment;
    const struct fm_record *record = fm_at(segment, offset, sizeof *record);
    struct fm_text name;
    switch (record ? record->kind : 0) {
    case 0:
        return false;
    case FM_SERIES:
        return PyList_GET_SIZE(reader->series) < segment->settings.max_series &&
               append(reader->series, series_row(reader, offset));
    case FM_NODE:
        return !reader->windows || append(reader->nodes, node_row(segment, offset));
    case FM_CONTEXT:
        return fm_record_at(segment, offset, FM_CONTEXT, &name) && append(reader->contexts, fm_decode(name));
    default:
        return true;
    }
}

static int ascending(const void *left, const void *right)
{
    uint32_t a = *(const uint32_t *)left, b = *(const uint32_t *)right;
    return (a > b) - (a < b);
}

/* In order of offset, which is about the order of creation and is kind to the cache. */
static bool read_records(struct reader *reader, bool (*read_one)(struct reader *, uint32_t))
{
    uint32_t positions = reader->segment->settings.index_size, count = 0;
    uint32_t *offsets = PyMem_Malloc(positions * sizeof *offsets);
    if (!offsets)
        return PyErr_NoMemory();
    fm_atomic32 *index = fm_index(reader->segment);
    for (uint32_t position = 0; position < positions; position++)
        count += (offsets[count] = fm_load(&index[position])) != 0;
    qsort(offsets, count, sizeof *offsets, ascending);
    bool sound = true;
    for (uint32_t i = 0; sound && i < count; i++)
        sound = read_one(reader, offsets[i]);
    PyMem_Free(offsets);
    return sound;
}

static PyObject *listed_calls(const struct fm_segment *segment, uint32_t lane)
{
    fm_atomic64 *list = fm_lane_list(segment, lane);
    PyObject *calls[FM_LISTED_CALLS];
    size_t count = 0;
    for (unsigned i = 0; list && i < FM_LISTED_CALLS; i++) {
        uint64_t word = fm_load(&list[i]);
        if (word)
            calls[count++] = ROW(NULL, COUNT(word % (1u << FM_ORDINAL_BITS)), COUNT(word >> FM_ORDINAL_BITS));
    }
    return make_row(NULL, calls, count);
}

static bool read_lanes(struct reader *reader, uint64_t *scratch)
{
    uint32_t shared = reader->segment->settings.max_workers;
    for (uint32_t lane = 0; lane <= shared; lane++) {
        struct fm_lane_state state;
        if (!fm_lane_read(reader->segment, lane, &state, reader->in_flight, reader->abandoned, scratch))
            return false;
        if (state.alive && lane != shared &&
            !append(reader->lanes, ROW(&lane_type, COUNT(lane), COUNT(state.pid), COUNT(state.pid_namespace),
                                       COUNT(state.in_flight), listed_calls(reader->segment, lane))))
            return false;
    }
    return true;
}

static PyObject *read_series(Segment *self, PyObject *windows)
{
    size_t words = (size_t)self->core.lane_blocks * FM_BLOCK_SERIES;
    uint64_t *counts = PyMem_Calloc(3 * words, sizeof *counts);
    if (!counts)
        return PyErr_NoMemory();
    struct reader reader = {.segment = &self->core, .now = fm_now(&self->core), .windows = windows == Py_True,
                            .in_flight = counts, .abandoned = counts + words, .contexts = PyList_New(0),
                            .nodes = PyList_New(0), .series = PyList_New(0), .lanes = PyList_New(0)};
    bool sound = !PyErr_Occurred() && read_lanes(&reader, counts + 2 * words) && read_records(&reader, read_record) &&
                 fm_intact(&self->core);
    PyMem_Free(counts);
    if (!sound && !PyErr_Occurred())
        PyErr_Format(fm_here()->damaged_error, "%U is damaged or truncated", self->path);
    return ROW(&reading_type, PyLong_FromLongLong(reader.now), reader.contexts, reader.nodes, reader.series,
               reader.lanes);
}

static PyObject *list_records(Segment *self, struct reader *reader, bool (*read_one)(struct reader *, uint32_t))
{
    if ((reader->series = PyList_New(0)) && !(read_records(reader, read_one) && fm_intact(&self->core))) {
        Py_CLEAR(reader->series);
        if (!PyErr_Occurred())
            PyErr_Format(fm_here()->damaged_error, "%U is damaged or truncated", self->path);
    }
    return reader->series;
}

static bool read_series_seconds(struct reader *reader, uint32_t offset)
{
    const struct fm_segment *segment = reader->segment;
    struct fm_text key;
    struct fm_names names;
    struct fm_series *series = fm_record_at(segment, offset, FM_SERIES, &key);
    if (!series || !fm_load(&series->head) || fm_load(&series->head) / 2 < reader->used_since)
        return true;
    if (!fm_series_names(segment, key, series->record.owner, &names))
        return false;
    struct fm_past past;
    fm_ring_past(segment, series, reader->now, &past);
    uint64_t requests = 0, replies = 0;
    for (unsigned number = 0; number < FM_STRIPES; number++) {
        struct fm_stripe *stripe = fm_stripe(segment, series, number);
        requests += fm_load(&stripe->request_bytes);
        for (unsigned i = 0; i < (number ? FM_COMMON_CODES : FM_RESPONSE_CODES); i++)
            replies += fm_load(fm_reply_bytes(series, stripe, i));
    }
    PyObject *rows[FM_PAST_SECONDS];
    size_t count = 0;
    for (int i = 0; i < FM_PAST_SECONDS; i++) {
        int64_t second = reader->now / FM_SECOND - FM_PAST_SECONDS + i;
        if (second >= reader->first_second && memcmp(&past.second[i], &(struct fm_window){{0}}, sizeof past.second[i]))
            rows[count++] = ROW(NULL, PyLong_FromLongLong(second), fm_window_row(&past.second[i]));
    }
    return append(reader->series,
                  ROW(&seconds_type, COUNT(series->ordinal), fm_decode(names.resource), PyBool_FromLong(names.inbound),
                      fm_decode(names.origin), fm_decode(names.request_code), make_row(NULL, rows, count),
                      fm_window_row(&past.settled), COUNT(past.calls_since),
                      COUNT(names.inbound ? requests : replies), COUNT(names.inbound ? replies : requests)));
}

static PyObject *read_seconds(Segment *self, PyObject *args)
{
    long long first, used_since;
    if (!PyArg_ParseTuple(args, "LL", &first, &used_since))
        return NULL;
    struct reader reader = {
        .segment = &self->core, .now = fm_now(&self->core), .first_second = first, .used_since = used_since};
    PyObject *series = list_records(self, &reader, read_series_seconds);
    return ROW(NULL, PyLong_FromLongLong(reader.now / FM_SECOND), series);
}

static bool note_series(struct reader *reader, uint32_t offset)
{
    struct fm_text key;
    struct fm_series *series = fm_record_at(reader->segment, offset, FM_SERIES, &key);
    uint32_t ordinal = series ? *(volatile uint32_t *)&series->ordinal : UINT32_MAX;
    if (ordinal < reader->segment->settings.max_series)
        reader->by_ordinal[ordinal] = series;
    return true;
}

static PyObject *sum_group(const struct reader *reader, PyObject *ordinals)
{
    enum { SECONDS = 60 };
    struct fm_window sums[SECONDS] = {{{0}}};
    if (!PyTuple_Check(ordinals))
        return PyErr_Format(PyExc_TypeError, "a group is a tuple of ordinals");
    for (Py_ssize_t at = 0; at < PyTuple_GET_SIZE(ordinals); at++) {
        size_t ordinal = PyLong_AsSize_t(PyTuple_GET_ITEM(ordinals, at));
        if (ordinal >= reader->segment->settings.max_series || !reader->by_ordinal[ordinal])
            continue;
        struct fm_past past;
        fm_ring_past(reader->segment, reader->by_ordinal[ordinal], reader->now, &past);
        for (unsigned second = 0; second < SECONDS; second++)
            for (unsigned i = 0; i < FM_FIELDS; i++)
                sums[second].field[i] += past.second[FM_PAST_SECONDS - SECONDS + second].field[i];
    }
    PyObject *rows[SECONDS];
    for (unsigned second = 0; second < SECONDS; second++)
        rows[second] = fm_window_row(&sums[second]);
    return make_row(NULL, rows, SECONDS);
}

static PyObject *sum_seconds(Segment *self, PyObject *groups)
{
    if (!PyTuple_Check(groups))
        return PyErr_Format(PyExc_TypeError, "expected a tuple of groups");
    struct reader reader = {.segment = &self->core, .now = fm_now(&self->core)};
    if (!(reader.by_ordinal = PyMem_Calloc(self->core.settings.max_series, sizeof *reader.by_ordinal)))
        return PyErr_NoMemory();
    PyObject *sums = list_records(self, &reader, note_series);
    for (Py_ssize_t at = 0; sums && at < PyTuple_GET_SIZE(groups); at++)
        if (!append(sums, sum_group(&reader, PyTuple_GET_ITEM(groups, at))))
            Py_CLEAR(sums);
    PyMem_Free(reader.by_ordinal);
    return sums;
}

static bool read_state(struct reader *reader, uint32_t offset)
{
    struct fm_text key;
    uint64_t salt;
    struct fm_state *state = fm_record_at(reader->segment, offset, FM_STATE, &key);
    if (!state || key.length < sizeof salt)
        return true;
    memcpy(&salt, key.bytes, sizeof salt);
    struct fm_text resource = {key.bytes + sizeof salt, key.length - sizeof salt};
    return append(reader->series, ROW(NULL, COUNT(salt), COUNT(fm_load(&state->fingerprint)), fm_decode(resource),
                                      COUNT(fm_breaker_state(state))));
}

static PyObject *read_breakers(Segment *self, PyObject *unused)
{
    struct reader reader = {.segment = &self->core};
    return list_records(self, &reader, read_state);
}

static bool add_row_type(PyObject *module, PyTypeObject *type, const char *name, PyStructSequence_Field *fields)
{
    PyStructSequence_Desc description = {.name = name, .fields = fields};
    while (fields[description.n_in_sequence].name)
        description.n_in_sequence++;
    return (type->tp_name || !PyStructSequence_InitType2(type, &description)) && !PyModule_AddType(module, type);
}

#define F(field) {.name = #field}

int fm_reader_init(PyObject *module)
{
    static PyStructSequence_Field reading[] = {F(now_ns), F(contexts), F(nodes), F(series), F(lanes), {0}};
    static PyStructSequence_Field series[] = {
        F(ordinal), F(context), F(resource), F(inbound), F(origin), F(request_code), F(calls), F(blocked),
        F(errors), F(abandoned), F(in_flight), F(received), F(sent), F(reply_bytes), F(ticks), F(buckets),
        F(last_second), F(second), F(minute), {0}};
    static PyStructSequence_Field window[] = {F(passed), F(blocked), F(finished), F(failed), F(microseconds), {0}};
    static PyStructSequence_Field node[] = {F(context), F(resource), F(parent), {0}};
    static PyStructSequence_Field lane[] = {F(number), F(pid), F(pid_namespace), F(in_flight), F(calls), {0}};
    static PyStructSequence_Field seconds[] = {
        F(ordinal), F(resource), F(inbound), F(origin), F(request_code), F(seconds), F(settled), F(calls_since),
        F(received), F(sent), {0}};
    bool made = add_row_type(module, &seconds_type, "forkmeter._native.Seconds", seconds) &&
                add_row_type(module, &reading_type, "forkmeter._native.Reading", reading) &&
                add_row_type(module, &series_type, "forkmeter._native.Series", series) &&
                add_row_type(module, &window_type, "forkmeter._native.Window", window) &&
                add_row_type(module, &node_type, "forkmeter._native.Node", node) &&
                add_row_type(module, &lane_type, "forkmeter._native.Lane", lane);
    return made ? 0 : -1;
}

PyMethodDef fm_series_methods[] = {
    {"read", FM_METHOD(read_series), METH_O, NULL},
    {"sum_seconds", FM_METHOD(sum_seconds), METH_O, NULL},
    {"read_seconds", FM_METHOD(read_seconds), METH_VARARGS, NULL},
    {"read_breakers", FM_METHOD(read_breakers), METH_NOARGS, NULL},
    {0},
};
