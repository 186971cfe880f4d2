/* A host spends a shared limit only up to its lease, and the collectors keep the sum of the leases within the limit.
 * A budget with no lease has an equal share, so a key that asks for little needs none. So has every budget once the
 * collector's word has run out.
 */
#include "core/limits/quotas.h"
#include "core/limits/budgets.h"
#include "core/limits/leases.h"

#define IN_PLAY_FROM 8 /* a budget is shown to the collector once it has spent this part of an equal share */
#define LEASE_COMES_WITHIN FM_SECOND

struct share {
    struct fm_terms terms;
    uint32_t whole;
    struct fm_lease *lease;
    bool is_settled; /* the collector is in touch with the other hosts */
};

static inline struct share share_of(const struct fm_segment *segment, const struct fm_quota *quota,
                                    const struct fm_limit *limit, int64_t now)
{
    uint64_t id = limit->id ^ quota->digest;
    struct share share = {{id ? id : 1, limit->calls, limit->seconds}, limit->calls};
    if (quota->reach == FM_REACH_HOST)
        return share;
    uint64_t hosts = fm_load(&segment->header->hosts), whole = limit->calls;
    hosts += !hosts;
    whole *= quota->reach == FM_REACH_EACH_HOST ? hosts : 1;
    share.whole = whole < FM_LARGEST_LIMIT ? (uint32_t)whole : FM_LARGEST_LIMIT;
    share.terms.allowance = (uint32_t)((share.whole + hosts - 1) / hosts);
    share.is_settled = now < fm_load(&segment->header->hosts_until);
    if ((share.lease = fm_lease_find(segment, share.terms.id))) {
        uint32_t granted = share.is_settled ? fm_load(&share.lease->granted) : 0;
        if (granted)
            share.terms.allowance = granted - 1 < share.whole ? granted - 1 : share.whole;
        share.terms.void_before = fm_load(&share.lease->void_before);
    }
    return share;
}

static struct fm_lease *bring_into_play(const struct fm_segment *segment, const struct share *share)
{
    struct fm_lease *lease = share->lease;
    if (!lease) {
        fm_leases_make(segment);
        lease = fm_lease_obtain(segment, share->terms.id);
    }
    if (lease && (fm_load(&lease->limit) != share->whole || fm_load(&lease->seconds) != share->terms.seconds)) {
        atomic_store(&lease->limit, share->whole);
        atomic_store(&lease->seconds, share->terms.seconds);
    }
    return lease;
}

static void note_demand(const struct fm_segment *segment, const struct share *share, uint32_t spent, uint32_t amount)
{
    bool is_in_play = share->lease || (uint64_t)spent + amount > share->terms.allowance / IN_PLAY_FROM;
    struct fm_lease *lease = is_in_play ? bring_into_play(segment, share) : NULL;
    if (lease)
        fm_add(&lease->demand, amount);
    if (!share->is_settled || (is_in_play && !lease))
        fm_note(segment, FM_TROUBLE_QUOTA_LOCAL, 1);
}

/* `unmet` is the amount that found no room, if any. */
static inline struct fm_balance balance_of(const struct share *share, struct fm_spent spent, uint32_t unmet,
                                           int64_t now)
{
    bool has_news = share->is_settled && share->lease;
    int64_t left = (int64_t)(share->is_settled ? share->whole : share->terms.allowance) - spent.calls -
                   (has_news ? fm_load(&share->lease->elsewhere) : 0);
    int64_t free_at = has_news ? fm_load(&share->lease->free_elsewhere_at) : 0;
    int64_t sooner = free_at > now ? free_at - now : 0;
    if (unmet && share->is_settled && unmet <= share->whole && (left >= unmet || !(sooner || spent.free_in)))
        sooner = LEASE_COMES_WITHIN;
    if (sooner && (!spent.free_in || sooner < spent.free_in))
        spent.free_in = sooner;
    return (struct fm_balance){share->terms.seconds, share->whole, left > 0 ? (uint32_t)left : 0, spent.free_in};
}

/* Of refusals, the tighter is the one that lasts longer. */
static inline void keep_tighter(struct fm_balance *kept, struct fm_balance other, bool are_refusals)
{
    bool is_longer = (uint64_t)other.free_in - 1 > (uint64_t)kept->free_in - 1;
    bool is_even = are_refusals || other.remaining == kept->remaining;
    if (!kept->seconds || (is_even ? is_longer : other.remaining < kept->remaining))
        *kept = other;
}

void fm_quota_look(const struct fm_segment *segment, const struct fm_quota *quota, uint32_t amount, int64_t now,
                   struct fm_balance *balance)
{
    for (uint32_t i = 0; i < quota->count; i++) {
        struct share share = share_of(segment, quota, &quota->limits[i], now);
        struct fm_spent spent = fm_budget_look(segment, &share.terms, amount, now);
        if (!amount || (uint64_t)spent.calls + amount > share.terms.allowance)
            keep_tighter(balance, balance_of(&share, spent, amount, now), amount);
    }
}

bool fm_quota_take(const struct fm_segment *segment, const struct fm_quota *quota, uint32_t amount, int64_t now,
                   struct fm_balance *balance)
{
    for (uint32_t i = 0; i < quota->count; i++) {
        const struct fm_limit *limit = &quota->limits[i];
        struct share share = share_of(segment, quota, limit, now);
        struct fm_spent spent = {0};
        /* A limit that admits nobody needs no memory. */
        struct fm_budget *budget =
            limit->calls ? fm_budget_for(segment, limit->id, &share.terms, quota->is_dry, now) : NULL;
        bool fits =
            budget ? fm_budget_take(segment, budget, &share.terms, amount, now, &spent) : amount <= limit->calls;
        if (fm_unlikely(quota->reach != FM_REACH_HOST) && budget)
            note_demand(segment, &share, spent.calls - (fits ? amount : 0), amount);
        if (fm_unlikely(!fits)) {
            *balance = balance_of(&share, spent, amount, now);
            fm_quota_refund(segment, &(struct fm_quota){quota->limits, i, quota->reach, quota->digest}, amount, now);
            fm_quota_look(segment, &(struct fm_quota){limit + 1, quota->count - i - 1, quota->reach, quota->digest},
                          amount, now, balance);
            return false;
        }
        keep_tighter(balance, balance_of(&share, spent, 0, now), false);
    }
    return true;
}

void fm_quota_refund(const struct fm_segment *segment, const struct fm_quota *quota, uint32_t amount, int64_t taken_at)
{
    for (uint32_t i = 0; amount && i < quota->count; i++) {
        struct share share = share_of(segment, quota, &quota->limits[i], taken_at);
        fm_budget_refund(segment, quota->limits[i].id, &share.terms, amount, taken_at);
    }
}

void fm_quota_reset(const struct fm_segment *segment, const struct fm_quota *quota)
{
    for (uint32_t i = 0; i < quota->count; i++) {
        struct share share = share_of(segment, quota, &quota->limits[i], fm_now(segment));
        struct fm_lease *lease = quota->reach == FM_REACH_HOST ? NULL : bring_into_play(segment, &share);
        fm_budget_reset(segment, share.terms.id);
        if (lease)
            atomic_store(&lease->was_reset, true);
    }
}
