/* The app's own metrics: values that any process can add to, and that can be removed. */
#pragma once

#include "core/segment/index.h"

struct fm_sample_key {
    uint32_t family;
    uint16_t variant;
    struct fm_text labels;
};

/* A sample as it was when found. It is still that sample for as long as it has this tag. */
struct fm_found {
    struct fm_sample *sample;
    uint64_t tag;
};

/* A private copy of a sample. */
struct fm_sample_copy {
    struct fm_sample head;
    unsigned char body[FM_LARGEST_SAMPLE];
};

/* NULL until some process has made the table, or if there is no room to. */
struct fm_sample_table *fm_sample_table(const struct fm_segment *segment, bool make);
/* Find a sample or, within the limits, make one whose values are 0. */
struct fm_found fm_sample_for(const struct fm_segment *segment, struct fm_family *family, struct fm_sample_key key,
                              unsigned cells, bool past_the_limits);
/* Replace the text under a key. */
bool fm_sample_put(const struct fm_segment *segment, struct fm_family *family, struct fm_sample_key key,
                   struct fm_text text);
/* Remove what is under a key with a tag below `below`. */
void fm_sample_remove(const struct fm_segment *segment, struct fm_sample_key key, uint64_t below);
/* False if the position is empty, or its sample changed hands during the copy. `family` 0 takes any. */
bool fm_sample_copy(const struct fm_segment *segment, fm_atomic32 *position, uint32_t family, struct fm_sample_copy *copy);

/* Swap a cell's value and tag together, so that a process which was stopped just before its
 * swap cannot add to whatever has since been given the memory. False if the tag has changed. */
static inline bool fm_cell_update(struct fm_cell *cell, uint64_t tag, double amount, bool adds)
{
    union {
        unsigned __int128 both;
        struct {
            double value;
            uint64_t tag;
        };
    } seen = {.value = fm_load(&cell->value), .tag = tag}, next = seen;
    for (;;) {
        next.value = adds ? seen.value + amount : amount;
        unsigned __int128 found = __sync_val_compare_and_swap((unsigned __int128 *)cell, seen.both, next.both);
        if (found == seen.both)
            return true;
        seen.both = found;
        if (seen.tag != tag)
            return false;
    }
}
