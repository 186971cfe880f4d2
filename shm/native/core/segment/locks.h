/* Locks that end with their process. */
#pragma once

#include "core/segment/segment.h"

struct fm_hold {
    void *pin;  /* the page whose mapping holds the locks; NULL if the segment's descriptor does */
    off_t byte; /* in that case, the one to unlock at the end, or 0 */
};

enum fm_discard { FM_DISCARDED, FM_IN_USE, FM_CONTENDED, FM_DISCARD_FAILED };

void fm_locks_init(void);
/* Locks taken through `locker` between a successful begin and the seal last until the end. */
bool fm_hold_begin(const struct fm_segment *segment, struct fm_hold *hold, struct fm_locker *locker);
void fm_hold_seal(struct fm_locker locker);
void fm_hold_end(const struct fm_segment *segment, struct fm_hold *hold);
/* Take the name away from the file open as `fd`, of any layout. */
enum fm_discard fm_discard(int fd, const char *path, bool even_in_use);
