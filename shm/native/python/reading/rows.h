/* What all readers share. A function that reads returns NULL or false either with an error set, or without
 * one when it met something that no writer would have stored. */
#pragma once

#include "python/segment/segment.h"
#include "python/support/text.h"
#include "core/calls/ring.h"
#include "core/segment/listing.h"

extern PyTypeObject fm_reading_type, fm_series_type, fm_window_type, fm_node_type, fm_lane_type, fm_seconds_type;
int fm_rows_init(PyObject *module);

/* Steals the items, any of which may be NULL. With no type it is a tuple. */
PyObject *fm_make_row(PyTypeObject *type, PyObject **items, size_t count);
#define ROW(type, ...) \
    fm_make_row(type, (PyObject *[]){__VA_ARGS__}, sizeof((PyObject *[]){__VA_ARGS__}) / sizeof(PyObject *))
#define COUNT(value) PyLong_FromUnsignedLongLong(value)
#define ORDINAL(tag) COUNT((tag) & ~FM_TAG_MARK)

/* Steals the row, which may be NULL. */
bool fm_append(PyObject *list, PyObject *row);
PyObject *fm_window_row(const struct fm_window *window);
PyObject *fm_words_row(const struct fm_words *list);
bool fm_was_read(enum fm_read outcome);

/* List a table and read it, again if a sweep retires some of it meanwhile. Sets an error for damage. */
typedef PyObject *(*fm_table_reader)(const struct fm_segment *segment, const struct fm_listing *listing, void *wishes);
PyObject *fm_read_table(Segment *self, enum fm_table table, uint32_t used_since, fm_table_reader read, void *wishes);

/* Run the statement after this again if it may have read memory that was freed, such as an idle series' rings. */
#define FM_STEADILY(segment)                                                                    \
    for (uint32_t sweeps_ = fm_load(&(segment)->header->sweeps), tries_ = 0;                    \
         !tries_++ || (tries_ < 64 && !fm_was_steady(segment, &sweeps_));)

/* The source of a remainder or a part. */
static inline struct fm_source fm_source_in(struct fm_text key)
{
    struct fm_source source = {0};
    memcpy(&source, key.bytes, key.length == sizeof source ? sizeof source : 0);
    return source;
}

/* The stamp of a Unix second that Python has given. */
static inline uint32_t fm_stamp_of(const struct fm_segment *segment, long long second)
{
    return second > 0 && second < INT64_MAX / FM_SECOND ? fm_stamp(segment, second * FM_SECOND, 0) : 0;
}
