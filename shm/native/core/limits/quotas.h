/* A key's calls against all the limits of one quota. All of this is for within a visit. */
#pragma once

#include "core/segment/segment.h"

/* As _rules/quota_terms.py packs it. */
struct fm_limit {
    uint64_t id;
    uint32_t calls, seconds;
};

#define FM_LARGEST_LIMIT 1000000000

/* Whom a limit is for: this host; all hosts together; or each host, which may use what the others leave. */
#define FM_REACHES(X) X(REACH_HOST) X(REACH_FLEET) X(REACH_EACH_HOST)
enum fm_reach { FM_REACHES(FM_ENUMERATOR) };

struct fm_quota {
    const struct fm_limit *limits;
    uint32_t count;
    enum fm_reach reach;
    uint64_t digest; /* of the key */
    bool is_dry;
};

/* How a key stands with the limit that binds it most. */
struct fm_balance {
    uint32_t seconds; /* 0 if no limit does */
    uint32_t limit, remaining;
    int64_t free_in; /* as in fm_spent */
};

/* From all the limits or from none. The first two put their balance in `*balance` if it is the tighter one. */
bool fm_quota_take(const struct fm_segment *segment, const struct fm_quota *quota, uint32_t amount, int64_t now,
                   struct fm_balance *balance);
/* With an amount, only a limit that has no room for it gives a balance. */
void fm_quota_look(const struct fm_segment *segment, const struct fm_quota *quota, uint32_t amount, int64_t now,
                   struct fm_balance *balance);
void fm_quota_refund(const struct fm_segment *segment, const struct fm_quota *quota, uint32_t amount, int64_t taken_at);
void fm_quota_reset(const struct fm_segment *segment, const struct fm_quota *quota);
