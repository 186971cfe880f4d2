/* One lane's part of a gauge. Only the lane's own process writes to it. */
#pragma once

#include "core/segment/deployments.h"

/* How a metric's processes share it. One with labels has no value of its own, and is UNSET. */
#define FM_SHARINGS(X) \
    X(SHARING_UNSET) X(SHARING_TOGETHER) X(SHARING_EACH) X(SHARING_EACH_LATEST) X(SHARING_EACH_SUM) \
    X(SHARING_EACH_MIN) X(SHARING_EACH_MAX)
enum fm_sharing { FM_SHARINGS(FM_ENUMERATOR) };

/* Remembers the last answers, since each takes system calls. Start with `segment` and zeros. */
struct fm_gauge_judge {
    const struct fm_segment *segment;
    uint64_t alive, dead, serving;
};

static inline double fm_gauge_own(struct fm_sample *part) { return fm_load(&part->cell[FM_GAUGE_OWN]); }

void fm_gauge_show(enum fm_sharing sharing, struct fm_sample *part, double own);
/* Whether the values that a deployment has left in a family are no longer to be shown. */
bool fm_gauge_has_ended(struct fm_gauge_judge *judge, struct fm_family *family, uint64_t deployment);
/* Copy the FM_GAUGE_CELLS, without what has ended. False if nothing is left. */
bool fm_gauge_read(struct fm_gauge_judge *judge, struct fm_family *family, struct fm_sample *part, bool is_held,
                   double *cells);

struct fm_gauge_heir {
    enum fm_sharing sharing;
    bool forgets_the_dead;
    uint64_t deployment;
    double own;
    double counted; /* what this process left in the part before it attached anew, as one of the dead */
};
void fm_gauge_take_over(const struct fm_segment *segment, struct fm_family *family, struct fm_sample *part,
                        struct fm_gauge_heir heir);
