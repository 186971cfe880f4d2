/* Copy out the series, the tree and the lanes. */
#include "python/reading/reading.h"
#include "python/reading/tally.h"
#include "core/calls/busy.h"
#include "core/calls/flight.h"

#include <stdlib.h>

/* Of one lane, the oldest. All are counted. */
#define MOST_CALLS_SHOWN 512

struct reader {
    int windows;
    unsigned long long without;
    const struct fm_segment *segment;
    int64_t now;
    struct fm_flight flight;
    struct fm_words fine;
    PyObject *contexts, *nodes, *series, *lanes, *retired;
    PyObject *make_taker; /* only for a walk */
    /* Only for a tally. */
    PyObject *make_tables;
    struct fm_tally tally;
    long long active_since, count, active, inbound;
};

static PyObject *by_code(const struct fm_code_totals *totals, bool bytes)
{
    PyObject *pairs[Py_ARRAY_LENGTH(totals->of)];
    size_t count = 0;
    for (const struct fm_code_total *code = totals->of; code < totals->of + totals->count; code++)
        if (bytes ? code->reply_bytes : code->calls)
            pairs[count++] = ROW(NULL, fm_decode((struct fm_text){code->text, code->length}),
                                 COUNT(bytes ? code->reply_bytes : code->calls));
    return fm_make_row(NULL, pairs, count);
}

static PyObject *window_row(const struct reader *reader, const struct fm_window *window)
{
    return reader->windows ? fm_window_row(window) : Py_NewRef(Py_None);
}

static bool read_one(struct reader *reader, struct fm_series *series, struct fm_read_series *read)
{
    bool wants_fine = !reader->make_tables || reader->tally.tables[FM_BY_TIMING]->keeps_fine;
    uint64_t replies = 0;
    read->series = series;
    read->fine = &reader->fine;
    if (!fm_series_names(reader->segment, series, &read->names) ||
        !fm_totals_read(reader->segment, series, &read->totals, wants_fine ? &reader->fine : NULL))
        return false;
    fm_flight_of(&reader->flight, series, &read->in_flight, &read->abandoned);
    for (unsigned i = 0; i < read->totals.codes.count; i++)
        replies += read->totals.codes.of[i].reply_bytes;
    read->received = read->names.inbound ? read->totals.request_bytes : replies;
    read->sent = read->names.inbound ? replies : read->totals.request_bytes;
    return !reader->fine.lacks_memory || PyErr_NoMemory();
}

static PyObject *series_row(struct reader *reader, const struct fm_listed *listed, const struct fm_read_series *read)
{
    const struct fm_segment *segment = reader->segment;
    const struct fm_names *names = &read->names;
    const struct fm_totals *totals = &read->totals;
    struct fm_window second, minute;
    if (reader->windows)
        FM_STEADILY(segment) fm_ring_windows(segment, read->series, &reader->now, &second, &minute);
    size_t bucket_count = segment->settings.bound_count + 1;
    PyObject *cumulative[FM_MAX_BOUNDS + 1];
    uint64_t so_far = 0;
    for (size_t i = 0; i < bucket_count; i++)
        cumulative[i] = i && !totals->buckets[i] ? Py_XNewRef(cumulative[i - 1]) : COUNT(so_far += totals->buckets[i]);
    return ROW(&fm_series_type, ORDINAL(listed->tag), fm_decode(names->context), fm_decode(names->resource),
               PyBool_FromLong(names->inbound), fm_decode(names->origin), fm_decode(names->request_code),
               by_code(&totals->codes, false), by_code(&totals->refusals, false), COUNT(totals->failed),
               COUNT(read->abandoned), COUNT(read->in_flight), COUNT(read->received), COUNT(read->sent),
               by_code(&totals->codes, true), COUNT(totals->ticks), fm_make_row(NULL, cumulative, bucket_count),
               PyLong_FromLongLong(fm_last_second(read->series)), window_row(reader, &second),
               window_row(reader, &minute), PyBool_FromLong(listed->kind == FM_REMAINDER),
               PyLong_FromLongLong(totals->born_ms), fm_words_row(read->fine));
}

static bool add_series(struct reader *reader, const struct fm_listed *listed, struct fm_series *series, bool is_shown)
{
    struct fm_read_series read;
    if (!read_one(reader, series, &read))
        return false;
    if (reader->make_taker && is_shown) {
        PyObject *row = series_row(reader, listed, &read),
                 *result = row ? PyObject_CallOneArg(reader->series, row) : NULL;
        Py_XDECREF(row);
        Py_XDECREF(result);
        return result;
    }
    if (!reader->make_tables)
        return fm_append(is_shown ? reader->series : reader->retired, series_row(reader, listed, &read));
    int64_t last_second = fm_last_second(series);
    if (!is_shown) {
        fm_tally_add_retired(&reader->tally, &read);
    } else if (last_second) {
        fm_tally_add(&reader->tally, reader->segment, &read);
        reader->count += listed->kind != FM_REMAINDER;
        reader->active += listed->kind != FM_REMAINDER && (last_second >= reader->active_since || read.in_flight);
        reader->inbound += read.names.inbound;
    }
    return !(is_shown && read.in_flight) || fm_append(reader->series, series_row(reader, listed, &read));
}

static PyObject *node_row(const struct fm_segment *segment, struct fm_node *node)
{
    struct fm_names names, above;
    if (!fm_node_names(segment, fm_ref(segment, node), &names))
        return NULL;
    struct fm_ref parent = *(volatile struct fm_ref *)&node->parent;
    void *record = fm_follow(segment, parent, FM_NODE, NULL);
    bool has_parent = record && !fm_is_retired(record) && fm_node_names(segment, parent, &above);
    return ROW(&fm_node_type, fm_decode(names.context), fm_decode(names.resource),
               has_parent ? fm_decode(above.resource) : Py_NewRef(Py_None));
}

static bool is_shown(const struct fm_listing *listing, const struct fm_listed *listed)
{
    const struct fm_listed *owner = listed->kind == FM_REMAINDER ? fm_listed_with(listing, listed->owner_tag) : NULL;
    return listed->standing == FM_SHOWN && (listed->kind != FM_REMAINDER || (owner && owner->kind == FM_SERIES));
}

static bool read_record(struct reader *reader, const struct fm_listed *listed, bool shown)
{
    struct fm_text key;
    void *record;
    switch (listed->standing == FM_GONE ? 0 : listed->kind) {
    case FM_REMAINDER:
    case FM_SERIES:
    case FM_TWIN:
        return !(record = fm_listed_record(reader->segment, listed, &key)) ||
               (listed->kind == FM_REMAINDER && reader->without && fm_source_in(key).segment == reader->without) ||
               add_series(reader, listed, record, shown);
    case FM_NODE:
        return !shown || !reader->windows || !(record = fm_listed_record(reader->segment, listed, &key)) ||
               fm_append(reader->nodes, node_row(reader->segment, record));
    case FM_CONTEXT:
        return !shown || !fm_listed_record(reader->segment, listed, &key) ||
               fm_append(reader->contexts, fm_decode(key));
    default:
        return true;
    }
}

static int by_age(const void *left, const void *right)
{
    uint64_t a = ((const struct fm_unfinished *)left)->word, b = ((const struct fm_unfinished *)right)->word;
    return fm_detail(a) == fm_detail(b)                                            ? 0
           : ((fm_detail(a) - fm_detail(b)) & FM_DETAIL_MASK) < FM_DETAIL_MASK / 2 ? 1
                                                                                   : -1;
}

static PyObject *lane_row(struct reader *reader, uint32_t number)
{
    const struct fm_lane_state *lane = &reader->flight.lanes[number];
    struct fm_unfinished *calls = lane->count ? reader->flight.calls + lane->first : NULL;
    if (lane->count > MOST_CALLS_SHOWN)
        qsort(calls, lane->count, sizeof *calls, by_age);
    /* A word has only the low bits of the start, which was no later than this. */
    uint64_t latest = (uint64_t)fm_now(reader->segment) / FM_MILLISECOND + 1000, running = 0;
    PyObject *rows[MOST_CALLS_SHOWN];
    for (size_t i = 0; i < lane->count; i++)
        if (fm_doing(calls[i].word) == FM_RUNNING && running++ < MOST_CALLS_SHOWN)
            rows[running - 1] = ROW(NULL, ORDINAL(calls[i].tag),
                                    COUNT(latest - ((latest - fm_detail(calls[i].word)) & FM_DETAIL_MASK)));
    return ROW(&fm_lane_type, COUNT(number), COUNT(lane->pid), COUNT(lane->pid_namespace), COUNT(running),
               fm_make_row(NULL, rows, running < MOST_CALLS_SHOWN ? running : MOST_CALLS_SHOWN),
               COUNT(lane->complaints), COUNT(fm_load(&fm_lane(reader->segment, number)->deployment)));
}

static PyObject *read_all(const struct fm_segment *segment, const struct fm_listing *listing, void *wishes)
{
    struct reader *reader = wishes;
    reader->now = fm_now(reader->segment = segment);
    PyObject **lists[] = {&reader->contexts, &reader->nodes, &reader->series, &reader->lanes, &reader->retired};
    for (size_t i = 0; i < Py_ARRAY_LENGTH(lists); i++)
        *lists[i] = PyList_New(0);
    if (reader->make_taker && !PyErr_Occurred())
        Py_SETREF(reader->series, PyObject_CallNoArgs(reader->make_taker));
    bool sound = fm_was_read(fm_flight_read(segment, &reader->flight)) && !PyErr_Occurred();
    for (uint32_t lane = 0; sound && lane < reader->flight.lane_count; lane++)
        sound = !reader->flight.lanes[lane].alive || fm_append(reader->lanes, lane_row(reader, lane));
    fm_flight_sort(&reader->flight);
    for (int shown = true; shown >= false; shown--)
        for (size_t i = 0; sound && i < listing->count; i++)
            sound =
                is_shown(listing, &listing->records[i]) != shown || read_record(reader, &listing->records[i], shown);
    fm_flight_free(&reader->flight);
    return ROW(&fm_reading_type, sound ? PyLong_FromLongLong(reader->now) : NULL, reader->contexts, reader->nodes,
               reader->series, reader->lanes, reader->retired);
}

static PyObject *read_series(Segment *self, PyObject *args)
{
    struct reader reader = {0};
    if (!PyArg_ParseTuple(args, "p|KO", &reader.windows, &reader.without, &reader.make_taker))
        return NULL;
    PyObject *reading = fm_read_table(self, FM_CALLS, 0, read_all, &reader);
    free(reader.fine.words);
    return reading;
}

static PyObject *read_since(Segment *self, PyObject *args)
{
    struct reader reader = {0};
    long long second;
    if (!PyArg_ParseTuple(args, "Lp", &second, &reader.windows))
        return NULL;
    PyObject *reading = fm_read_table(self, FM_CALLS, fm_stamp_of(&self->core, second), read_all, &reader);
    free(reader.fine.words);
    return reading;
}

static PyObject *tally_all(const struct fm_segment *segment, const struct fm_listing *listing, void *wishes)
{
    struct reader *reader = wishes;
    reader->count = reader->active = reader->inbound = 0;
    PyObject *reading =
        fm_tally_begin(&reader->tally, segment, reader->make_tables) ? read_all(segment, listing, reader) : NULL;
    if (reading && !fm_tally_is_whole(&reader->tally))
        Py_CLEAR(reading);
    return ROW(NULL, reading, reader->tally.given, COUNT(reader->count), COUNT(reader->active), COUNT(reader->inbound));
}

static PyObject *tally(Segment *self, PyObject *args)
{
    struct reader reader = {0};
    if (!PyArg_ParseTuple(args, "OLK", &reader.make_tables, &reader.active_since, &reader.without))
        return NULL;
    PyObject *result = fm_read_table(self, FM_CALLS, 0, tally_all, &reader);
    free(reader.fine.words);
    return result;
}

static PyObject *read_busy(Segment *self, PyObject *unused)
{
    const struct fm_segment *segment = &self->core;
    int64_t now = fm_now(segment) / 1000;
    PyObject *lanes = PyList_New(0);
    for (uint32_t lane = 0; lanes && lane < fm_lanes_used(segment); lane++) {
        /* In this order, or a dead worker's request could be taken for one of its successor's. */
        bool is_alive = fm_busy_read(segment, lane).known_until && fm_lane_is_alive(segment, lane);
        struct fm_busy busy = fm_busy_read(segment, lane);
        if (!fm_append(lanes, ROW(NULL, PyLong_FromLongLong(busy.total), PyLong_FromLongLong(busy.known_until),
                                  PyBool_FromLong(is_alive))))
            Py_CLEAR(lanes);
    }
    return ROW(NULL, PyLong_FromLongLong(now), PyLong_FromLongLong(fm_load(&segment->header->busy_base)), lanes);
}

PyMethodDef fm_series_methods[] = {
    {"read", FM_METHOD(read_series), METH_VARARGS, NULL},
    {"read_since", FM_METHOD(read_since), METH_VARARGS, NULL},
    {"tally", FM_METHOD(tally), METH_VARARGS, NULL},
    {"read_busy", FM_METHOD(read_busy), METH_NOARGS, NULL},
    {0},
};
