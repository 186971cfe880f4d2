/* The app's own metrics. Whatever changes the segment here is for within a visit, and gives what it returns touched. */
#pragma once

#include "core/buckets/fine.h"
#include "core/segment/index.h"
#include "core/segment/lanes.h"

struct fm_sample_shape {
    struct fm_text labels;
    unsigned cells;
    bool is_lasting;
};

struct fm_family *fm_family_for(const struct fm_segment *segment, struct fm_text definition, uint32_t stamp);
/* Keep the family's lasting samples for as long as this process lives. */
void fm_family_declare(const struct fm_segment *segment, struct fm_family *family, const struct fm_seat *seat);
/* A family names only two deployments, so a third that still uses it has to say so from time to time. */
void fm_family_remind(const struct fm_segment *segment, struct fm_family *family, const struct fm_seat *seat);
/* Find a sample or, within the limits, make one whose values are 0. */
struct fm_sample *fm_sample_for(const struct fm_segment *segment, struct fm_family *family,
                                struct fm_sample_shape shape, uint32_t stamp, bool past_the_limits);
/* Likewise a part of `owner`, which is one of the family's samples or the family itself. */
struct fm_sample *fm_part_for(const struct fm_segment *segment, struct fm_family *family, void *owner,
                              struct fm_source source, unsigned cells, bool past_the_limits);
bool fm_put_text(const struct fm_segment *segment, struct fm_sample *part, unsigned variant, struct fm_text text);
void fm_sample_remove(const struct fm_segment *segment, struct fm_family *family, struct fm_text labels);

/* Whether an idle family or sample is to stay, though room is wanted as given. */
bool fm_own_is_kept(const struct fm_segment *segment, struct fm_record *record, unsigned wanted);
/* fm_retire() for a sample or a part, which gives back its share of its family. */
bool fm_sample_retire(const struct fm_segment *segment, struct fm_sample *sample, uint32_t seen, uint32_t number);

/* How many there are, of a sample or part whose key is at `key`. */
static inline size_t fm_cells_of(const struct fm_sample *sample, struct fm_text key)
{
    return (size_t)(key.bytes - (const char *)sample->cell) / sizeof sample->cell[0];
}

static inline bool fm_has_cells(const struct fm_sample *sample) { return sample->record.key_at > sizeof *sample; }

static inline struct fm_fine fm_fine_of_sample(struct fm_sample *sample)
{
    static fm_atomic64 none[1];
    return (struct fm_fine){none, 0, &sample->fine};
}

/* NULL if there is none. */
struct fm_stored_text *fm_text_of_part(const struct fm_segment *segment, struct fm_sample *part, struct fm_text *text);

static inline void fm_cell_add(_Atomic double *cell, double amount)
{
    double seen = fm_load(cell);
    while (!fm_cas(cell, &seen, seen + amount)) {}
}
