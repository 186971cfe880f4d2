/* Copy out the finished seconds that the rings still have. */
#include "python/reading/durations.h"
#include "python/reading/reading.h"

#include <stdlib.h>

#define MINUTE 60

struct wishes {
    long long first, used_since;
};

/* Remainders have no seconds, and their totals were never recorded here or have been seen before. */
static struct fm_series *recorded_series(const struct fm_segment *segment, const struct fm_listed *listed)
{
    bool is_recorded = listed && listed->standing == FM_SHOWN && (listed->kind == FM_SERIES || listed->kind == FM_TWIN);
    return is_recorded ? fm_listed_record(segment, listed, NULL) : NULL;
}

static PyObject *seconds_row(const struct fm_segment *segment, struct fm_series *series, uint64_t tag, int64_t now,
                             int64_t first, struct fm_words *fine)
{
    struct fm_names names;
    struct fm_past past;
    struct fm_totals totals;
    FM_STEADILY(segment) fm_ring_past(segment, series, now, &past);
    if (!fm_series_names(segment, series, &names) || !fm_totals_read(segment, series, &totals, fine))
        return NULL;
    if (fine->lacks_memory)
        return PyErr_NoMemory();
    struct fm_window latest = fm_sums(segment, series);
    uint64_t requests = totals.request_bytes, replies = 0, in_buckets = 0;
    for (unsigned i = 0; i <= segment->settings.bound_count; i++)
        in_buckets += totals.buckets[i];
    for (unsigned i = 0; i < totals.codes.count; i++)
        replies += totals.codes.of[i].reply_bytes;
    PyObject *rows[FM_PAST_SECONDS];
    size_t count = 0;
    for (int i = 0; i < FM_PAST_SECONDS; i++) {
        int64_t second = now / FM_SECOND - FM_PAST_SECONDS + i;
        if (second >= first && memcmp(&past.second[i], &(struct fm_window){{0}}, sizeof past.second[i]))
            rows[count++] = ROW(NULL, PyLong_FromLongLong(second), fm_window_row(&past.second[i]));
    }
    return ROW(&fm_seconds_type, ORDINAL(tag), fm_decode(names.resource), PyBool_FromLong(names.inbound),
               fm_decode(names.origin), fm_decode(names.request_code), fm_make_row(NULL, rows, count),
               fm_window_row(&past.settled), COUNT(past.calls_since), COUNT(names.inbound ? requests : replies),
               COUNT(names.inbound ? replies : requests), fm_window_row(&latest),
               fm_pack_durations(fine->words, fine->count, in_buckets));
}

static PyObject *read_each(const struct fm_segment *segment, const struct fm_listing *listing, void *given)
{
    const struct wishes *wishes = given;
    int64_t now = fm_now(segment);
    struct fm_words fine = {0};
    PyObject *rows = PyList_New(0);
    for (const struct fm_listed *listed = listing->records; rows && listed != listing->records + listing->count;
         listed++) {
        struct fm_series *series = recorded_series(segment, listed);
        if (series && fm_last_second(series) && fm_last_second(series) >= wishes->used_since &&
            !fm_append(rows, seconds_row(segment, series, listed->tag, now, wishes->first, &fine)))
            Py_CLEAR(rows);
    }
    free(fine.words);
    return ROW(NULL, PyLong_FromLongLong(now / FM_SECOND), rows);
}

static PyObject *read_seconds(Segment *self, PyObject *args)
{
    struct wishes wishes;
    if (!PyArg_ParseTuple(args, "LL", &wishes.first, &wishes.used_since))
        return NULL;
    return fm_read_table(self, FM_CALLS, fm_stamp_of(&self->core, wishes.used_since), read_each, &wishes);
}

static PyObject *sum_group(const struct fm_segment *segment, const struct fm_listing *listing, PyObject *ordinals,
                           int64_t now)
{
    struct fm_window sums[MINUTE] = {{{0}}};
    if (!PyTuple_Check(ordinals))
        return PyErr_Format(PyExc_TypeError, "a group is a tuple of ordinals");
    for (Py_ssize_t at = 0; at < PyTuple_GET_SIZE(ordinals); at++) {
        uint64_t tag = FM_TAG_MARK | PyLong_AsUnsignedLongLongMask(PyTuple_GET_ITEM(ordinals, at));
        struct fm_series *series = recorded_series(segment, fm_listed_with(listing, tag));
        struct fm_past past;
        if (!series)
            continue;
        FM_STEADILY(segment) fm_ring_past(segment, series, now, &past);
        for (unsigned second = 0; second < MINUTE; second++)
            for (unsigned i = 0; i < FM_FIELDS; i++)
                sums[second].field[i] += past.second[FM_PAST_SECONDS - MINUTE + second].field[i];
    }
    PyObject *rows[MINUTE];
    for (unsigned second = 0; second < MINUTE; second++)
        rows[second] = fm_window_row(&sums[second]);
    return fm_make_row(NULL, rows, MINUTE);
}

static PyObject *sum_each(const struct fm_segment *segment, const struct fm_listing *listing, void *groups)
{
    int64_t now = fm_now(segment);
    PyObject *sums = PyList_New(0);
    for (Py_ssize_t at = 0; sums && at < PyTuple_GET_SIZE(groups); at++)
        if (!fm_append(sums, sum_group(segment, listing, PyTuple_GET_ITEM(groups, at), now)))
            Py_CLEAR(sums);
    return sums;
}

static PyObject *sum_seconds(Segment *self, PyObject *groups)
{
    if (!PyTuple_Check(groups))
        return PyErr_Format(PyExc_TypeError, "expected a tuple of groups");
    int64_t since = fm_now(&self->core) - FM_SECOND_CHECKPOINTS * FM_SECOND;
    return fm_read_table(self, FM_CALLS, fm_stamp(&self->core, since, 0), sum_each, groups);
}

PyMethodDef fm_seconds_methods[] = {
    {"sum_seconds", FM_METHOD(sum_seconds), METH_O, NULL},
    {"read_seconds", FM_METHOD(read_seconds), METH_VARARGS, NULL},
    {0},
};
