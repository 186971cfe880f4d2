/* The series, added up by the labels of each metric. _native.pyi describes the tables. */
#pragma once

#include "python/tables/type.h"
#include "core/calls/totals.h"

enum { FM_BY_CALL, FM_BY_RESPONSE, FM_BY_REFUSAL, FM_BY_TIMING, FM_BY_PLACE, FM_TALLY_TABLES };

struct fm_tally {
    PyObject *given; /* the tuple of them */
    Table *tables[FM_TALLY_TABLES];
};

struct fm_read_series {
    struct fm_series *series;
    struct fm_names names;
    struct fm_totals totals;
    const struct fm_words *fine;
    uint64_t in_flight, abandoned, received, sent;
};

/* With the empty tables that `make` returns. */
bool fm_tally_begin(struct fm_tally *tally, const struct fm_segment *segment, PyObject *make);
void fm_tally_add(struct fm_tally *tally, const struct fm_segment *segment, const struct fm_read_series *read);
/* Only its durations count, and only in a histogram that is served. So these come last. */
void fm_tally_add_retired(struct fm_tally *tally, const struct fm_read_series *read);
bool fm_tally_is_whole(const struct fm_tally *tally);
