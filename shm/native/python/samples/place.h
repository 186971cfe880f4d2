/* Where one label set of one of the app's own metrics is, for this process. */
#pragma once

#include "python/segment/attachment.h"
#include "core/samples/gauges.h"
#include "core/samples/samples.h"

struct fm_place {
    /* Until this time on the coarse clock, in this attachment and with these sweeps, the sample is touched. */
    uint64_t attachment_id;
    int64_t fresh_until;
    uint32_t sweeps;
    struct fm_sample *sample, *values; /* the values are the sample's own, or its part for this lane */
    bool overflowed;

    enum fm_sharing sharing;
    unsigned cells;
    bool is_removed, is_lasting, forgets_the_dead;
    PyObject *descriptor, *labels, *overflow_labels;

    struct fm_ref ref, family;
    uint32_t removals; /* the family's, when the sample was last seen */
    ino_t inode;
    /* What this process last made of its gauge, to bring along when the label set gets a new place. */
    double own;
    uint64_t own_fork_count;
    bool was_added_to;
};

/* 1 if `values` can be used, and a visit has begun; 0 if there is nowhere to record; -1 on an error. */
int fm_place_find(struct fm_place *place, fm_atomic64 **visit);
void fm_gauge_change(struct fm_place *place, double amount, bool adds);
/* These give 1, or 0 if there is no room, or -1. With no labels, the text is the family's. */
int fm_place_put_text(struct fm_place *place, struct fm_text labels, unsigned variant, struct fm_text text);
int fm_place_erase(struct fm_place *place, struct fm_text labels);

/* Needs no visit: memory that has been used again does not begin with the sample's tag. */
static inline bool fm_place_is_shown(const struct fm_place *place)
{
    const Attachment *attachment = fm_here()->attachment;
    if (!attachment || place->attachment_id != attachment->attachment_id || place->overflowed)
        return false;
    uint64_t tag = fm_load(&place->sample->record.tag);
    return tag >= FM_TAG_MARK && (uint32_t)tag == place->ref.tag && !fm_is_retired(place->sample);
}

/* As fm_place_find(). A full clock reading would be half of an inc(), and a coarse one is enough here. */
FM_ALWAYS_INLINE int fm_place_visit(struct fm_place *place, fm_atomic64 **visit)
{
    Attachment *attachment = fm_here()->attachment;
    if (attachment && place->attachment_id == attachment->attachment_id && attachment->fork_count == *fm_fork_count &&
        fm_load(&attachment->segment->core.header->preamble.change_count) == attachment->change_count &&
        fm_coarse_now() < place->fresh_until) {
        *visit = fm_begin_visit(attachment);
        if (place->sweeps == attachment->seat.sweeps && !fm_is_retired(place->sample))
            return 1;
        fm_end_visit(attachment, *visit);
    }
    return fm_place_find(place, visit);
}
