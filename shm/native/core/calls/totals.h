/* Where in a series each total is, and copies of them all. */
#pragma once

#include "core/buckets/fine.h"
#include "core/calls/series.h"

struct fm_window {
    uint64_t field[FM_FIELDS];
};

struct fm_code_totals {
    unsigned count;
    struct fm_code_total {
        uint64_t calls, reply_bytes;
        size_t length;
        char text[FM_CODE_BYTES];
    } of[FM_REMAINDER_CODES + FM_COMMON_CODES + 2];
};

/* A private copy. */
struct fm_totals {
    uint64_t failed, abandoned, request_bytes, ticks;
    int64_t born_ms;
    uint64_t buckets[FM_MAX_BOUNDS + 1]; /* with the calls that have a fine bucket */
    struct fm_code_totals codes, refusals;
};

static inline struct fm_fine fm_fine_of(struct fm_stripe *stripe)
{
    return (struct fm_fine){stripe->first_words, FM_STRIPE_WORDS, &stripe->fine};
}

/* Fills in as many as there are, and returns that number. */
unsigned fm_stripes_of(const struct fm_segment *segment, struct fm_series *series,
                       struct fm_stripe *stripes[FM_STRIPES]);
/* A lane's stripe. With `is_busy`, and so within a visit, the series may be given more than one. */
struct fm_stripe *fm_stripe_for(const struct fm_segment *segment, struct fm_series *series, uint32_t lane,
                                bool is_busy);

/* Where calls with this response code are counted. NULL if that takes memory, unless `is_visiting`. */
struct fm_count *fm_count_for(const struct fm_segment *segment, struct fm_series *series, struct fm_stripe *stripe,
                              struct fm_text code, bool is_visiting);
fm_atomic64 *fm_refusals_for(const struct fm_segment *segment, struct fm_series *series, struct fm_text kind);

/* The code at `*offset`, which moves on to the next. NULL at the end; `*offset` is then 0, unless on damage. */
struct fm_code *fm_next_code(const struct fm_segment *segment, uint32_t *offset, unsigned *seen, struct fm_text *text);

/* The totals that the rings follow. */
struct fm_window fm_sums(const struct fm_segment *segment, struct fm_series *series);
/* False on damage. `fine`, unless it is NULL, is emptied and gets the words of the fine buckets. */
bool fm_totals_read(const struct fm_segment *segment, struct fm_series *series, struct fm_totals *totals,
                    struct fm_words *fine);
/* Give a sweep's remainder a word for each of a series' fine buckets. False if there is no room. */
bool fm_totals_reserve(const struct fm_segment *segment, struct fm_series *remainder, struct fm_series *series);
/* Add to a remainder's totals or, unless `adds`, raise them to these, which can be repeated. */
void fm_totals_write(const struct fm_segment *segment, struct fm_series *remainder, const struct fm_totals *totals,
                     const struct fm_words *fine, bool adds);
