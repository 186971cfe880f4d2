/* Exponential buckets, as Prometheus and OpenTelemetry have them. fine.c tells how they are stored. */
#pragma once

#include "core/segment/memory.h"

#define FM_SCHEMA 4
/* A bucket's number rises with its values. Prometheus's index i is FM_ZERO_BUCKET ± (FM_INDEX_SHIFT + i). */
#define FM_ZERO_BUCKET 8192
#define FM_INDEX_SHIFT 2048
#define FM_ZERO_THRESHOLD 0x1p-128
#define FM_ZERO_DURATION 0x1p-20 /* in seconds, and just under a microsecond */

/* 0 for NaN, and for what is too large to have one. */
unsigned fm_fine_number(double value);
/* The bucket that stands in for a classic one, for values of which no more is known. */
unsigned fm_fine_middle(const double *bounds, size_t bound_count, unsigned classic);

static inline unsigned fm_fine_number_of_duration(int64_t nanoseconds)
{
    return nanoseconds <= (int64_t)(FM_ZERO_DURATION * 1e9) ? FM_ZERO_BUCKET
                                                            : fm_fine_number((double)nanoseconds / 1e9);
}

/* ---- Words ---- */

static inline uint32_t fm_fine_key(unsigned classic, unsigned number) { return classic << FM_NUMBER_BITS | number; }
static inline uint32_t fm_key_in(uint64_t word) { return (uint32_t)(word >> FM_COUNT_BITS); }
static inline unsigned fm_classic_in(uint32_t key) { return key >> FM_NUMBER_BITS; }
static inline unsigned fm_number_in(uint32_t key) { return key & ((1 << FM_NUMBER_BITS) - 1); }
static inline uint64_t fm_count_in(uint64_t word) { return word & ((UINT64_C(1) << FM_COUNT_BITS) - 1); }

/* Whether it has this key and is less than half full. The other half is for adds that are under way. */
static inline bool fm_fine_takes(uint64_t word, uint32_t key) { return word >> (FM_COUNT_BITS - 1) == key << 1; }

/* ---- Trees ---- */

struct fm_fine {
    fm_atomic64 *words; /* those that the owner has in itself */
    unsigned count;
    fm_atomic32 *below;
};

enum fm_growth {
    FM_MAY_NOT_GROW,
    FM_MAY_GROW,  /* this and the rest are for within a visit */
    FM_MUST_GROW, /* to keep what has been counted elsewhere */
    FM_FOLDING,   /* likewise, in a sweep */
};

/* The word to add to, or NULL if there is no room for one. */
fm_atomic64 *fm_fine_word(const struct fm_segment *segment, struct fm_fine tree, uint32_t key, enum fm_growth growth);
/* Add a word's count to its key's or, unless `adds`, raise that to it. What finds no room is left out. */
void fm_fine_put(const struct fm_segment *segment, struct fm_fine tree, uint64_t word, bool adds,
                 enum fm_growth growth);

/* Either function may be NULL. Words with no count are left out. */
struct fm_fine_walk {
    void (*word)(void *context, uint64_t word);
    void (*node)(const struct fm_segment *segment, uint32_t offset);
    void *context;
};

/* How many nodes it has, or -1 on damage. */
int fm_fine_walk(const struct fm_segment *segment, struct fm_fine tree, const struct fm_fine_walk *walk);
/* The lines that all trees, and the calls' exemplars, may take together. Each sweep counts them anew. */
static inline uint32_t fm_lines_for_fine(const struct fm_segment *segment) { return fm_lines(segment) / 4; }

/* A private list of words, which its owner frees. */
struct fm_words {
    uint64_t *words;
    size_t count, capacity;
    bool lacks_memory;
};

void fm_words_add(struct fm_words *list, uint64_t word);
