/* Records by key. Whatever changes the segment here must be called within a visit; see lanes.h. */
#pragma once

#include "core/segment/memory.h"

/* A twin is the deepest: resource, timing, series. */
#define FM_MOST_OWNERS 3

struct fm_key {
    enum fm_kind kind;
    void *owner;
    struct fm_text text;
};

/* How to make a record, should there be none. */
struct fm_making {
    enum fm_need need;
    uint32_t stamp;
    uint16_t flags, extra_bytes;
};

/* A table's chains. There are none until it has been made. */
struct fm_chains {
    fm_atomic32 *heads;
    uint32_t count;
};

struct fm_chains fm_chains(const struct fm_segment *segment, enum fm_table table);
bool fm_make_table(const struct fm_segment *segment, enum fm_table table, enum fm_need need);

/* The record at `offset` with its key, or NULL unless it is a whole one of that kind. Kind 0 takes any. */
void *fm_record_at(const struct fm_segment *segment, uint32_t offset, enum fm_kind kind, struct fm_text *key);
/* Likewise, and NULL if the record has been unlinked. */
void *fm_follow(const struct fm_segment *segment, struct fm_ref ref, enum fm_kind kind, struct fm_text *key);
/* The record with this key that is not retired, if there is one. */
void *fm_find(const struct fm_segment *segment, struct fm_key key);
/* A record that nobody else can see yet, for the caller to fill in and publish. */
void *fm_draft(const struct fm_segment *segment, struct fm_key key, struct fm_making making);
/* The record that now has the draft's key: the draft, or one that came first. NULL if `draft` is. */
void *fm_publish(const struct fm_segment *segment, struct fm_key key, void *draft);
/* Find a record or, if `may_make`, make one that starts as zeros; and touch it. */
void *fm_obtain(const struct fm_segment *segment, struct fm_key key, struct fm_making making, bool may_make);
/* Keep a record and its owners from being retired as idle before `stamp`. False if that is too late. */
bool fm_touch(const struct fm_segment *segment, void *record, uint32_t stamp);
/* Retire a record whose stamp is still `seen`, as of sweep `number`; 0 is at once. */
bool fm_retire(const struct fm_segment *segment, struct fm_record *record, uint32_t seen, uint32_t number);
uint64_t fm_hash(struct fm_text text, uint64_t seed);

/* The chain of a budget, whose key is a hash already. NULL until the table has been made. */
static inline fm_atomic32 *fm_budget_chain(const struct fm_segment *segment, uint64_t id)
{
    uint64_t count = 2 * segment->key_heads;
    fm_atomic32 *heads = fm_at(segment, fm_load(&segment->header->tables[FM_BUDGETS]), count * sizeof *heads);
    return heads ? &heads[(id * segment->scatter >> 32) * count >> 32] : NULL;
}

static inline bool fm_is_retired(const void *record)
{
    return fm_load(&((struct fm_record *)record)->stamp) & FM_RETIRED;
}

static inline struct fm_ref fm_ref(const struct fm_segment *segment, void *record)
{
    uint32_t tag = record ? (uint32_t)fm_load(&((struct fm_record *)record)->tag) : 0;
    return (struct fm_ref){fm_offset(segment, record), tag};
}

static inline bool fm_same_ref(struct fm_ref a, struct fm_ref b) { return a.offset == b.offset && a.tag == b.tag; }

static inline uint32_t fm_count_of(const struct fm_segment *segment, enum fm_kind kind)
{
    return fm_load(&segment->header->counts[kind]);
}
