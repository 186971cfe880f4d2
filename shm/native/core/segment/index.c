/* The index: hash tables of chains.
 *
 * A record is written whole and then published by one compare-and-swap of its chain's head, which
 * fails if the chain has gained a record since it was searched. So a key has at most one record that
 * is not retired, and that comes first. Only the sweeper takes records out of a chain.
 *
 * Using a record and retiring it are both swaps of its stamp, so exactly one of them wins. Owners
 * are touched first, so no record is found idle later than its owner is.
 *
 * Every count of records gains one after it is published, and loses it before it is retired. So a
 * kill can only leave a count too low, and never takes room away for good.
 */
#include "core/segment/index.h"

/* A retry needs the record to be removed just after another process has made it. */
#define OBTAIN_TRIES 4

static const struct {
    enum fm_table table;
    uint16_t size; /* 0 for a series', which depends on the bounds */
    uint16_t after_key;
} kinds[FM_KINDS] = {
    [0] = {FM_CALLS, sizeof(struct fm_record)},
    [FM_CONTEXT] = {FM_CALLS, sizeof(struct fm_record)},
    [FM_NODE] = {FM_CALLS, sizeof(struct fm_node)},
    [FM_RESOURCE] = {FM_CALLS, sizeof(struct fm_resource)},
    [FM_TIMING] = {FM_CALLS, sizeof(struct fm_record)},
    [FM_SERIES] = {FM_CALLS, 0},
    [FM_TWIN] = {FM_CALLS, 0},
    [FM_REMAINDER] = {FM_CALLS, 0},
    [FM_STATE] = {FM_STATES, sizeof(struct fm_state)},
    [FM_PARAMETER] = {FM_VALUES, sizeof(struct fm_parameter)},
    [FM_VALUE_POOL] = {FM_VALUES, sizeof(struct fm_state)},
    [FM_FAMILY] = {FM_OWN, sizeof(struct fm_family)},
    [FM_SAMPLE] = {FM_OWN, sizeof(struct fm_sample)},
    [FM_PART] = {FM_OWN, sizeof(struct fm_sample)},
    [FM_BUDGET] = {FM_BUDGETS, offsetof(struct fm_budget, id), (1 + FM_BUDGET_BLOCKS) * sizeof(uint32_t)},
};

/* FNV-1a with a final mix, since chains are chosen by the low bits. */
uint64_t fm_hash(struct fm_text text, uint64_t seed)
{
    uint64_t hash = UINT64_C(0xcbf29ce484222325) ^ seed;
    for (size_t i = 0; i < text.length; i++)
        hash = (hash ^ (unsigned char)text.bytes[i]) * UINT64_C(0x100000001b3);
    hash = (hash ^ hash >> 32) * UINT64_C(0x9e3779b97f4a7c15);
    return hash ^ hash >> 32;
}

static uint32_t fixed_size(const struct fm_segment *segment, unsigned kind)
{
    uint32_t size = kinds[kind < FM_KINDS ? kind : 0].size;
    return size ? size : segment->series_bytes;
}

static uint32_t heads_of(const struct fm_segment *segment, enum fm_table table)
{
    uint32_t heads = segment->settings.heads;
    if (table == FM_BUDGETS)
        return 2 * segment->key_heads;
    return table == FM_STATES ? heads / 2 : table == FM_VALUES ? heads * 2 : heads;
}

struct fm_chains fm_chains(const struct fm_segment *segment, enum fm_table table)
{
    uint32_t count = heads_of(segment, table);
    fm_atomic32 *heads = fm_at(segment, fm_load(&segment->header->tables[table]), count * sizeof *heads);
    return (struct fm_chains){heads, heads ? count : 0};
}

bool fm_make_table(const struct fm_segment *segment, enum fm_table table, enum fm_need need)
{
    return fm_block(segment, &segment->header->tables[table], heads_of(segment, table) * sizeof(uint32_t), need);
}

void *fm_record_at(const struct fm_segment *segment, uint32_t offset, enum fm_kind kind, struct fm_text *key)
{
    const volatile struct fm_record *record = fm_at(segment, offset, sizeof *record);
    if (!record)
        return NULL;
    unsigned found = record->kind, key_at = record->key_at, key_length = record->key_length;
    if (!found || (kind && found != kind) || key_at < fixed_size(segment, found))
        return NULL;
    char *whole = fm_at(segment, offset, key_at + key_length);
    if (whole && key)
        *key = (struct fm_text){whole + key_at, key_length};
    return whole;
}

void *fm_follow(const struct fm_segment *segment, struct fm_ref ref, enum fm_kind kind, struct fm_text *key)
{
    struct fm_record *record = fm_at(segment, ref.offset, sizeof *record);
    uint64_t tag = record ? fm_load(&record->tag) : 0;
    return tag >= FM_TAG_MARK && (uint32_t)tag == ref.tag ? fm_record_at(segment, ref.offset, kind, key) : NULL;
}

/* The clock's offset is a secret of the host, so nobody can choose names that fall into one chain. */
static fm_atomic32 *head_for(const struct fm_segment *segment, struct fm_key key, struct fm_ref owner)
{
    if (key.kind == FM_BUDGET) {
        uint64_t id;
        memcpy(&id, key.text.bytes, sizeof id);
        return fm_budget_chain(segment, id);
    }
    struct fm_chains chains = fm_chains(segment, kinds[key.kind].table);
    uint64_t seed = ((uint64_t)segment->settings.clock_offset + ((uint64_t)owner.tag << 8 | key.kind)) *
                    UINT64_C(0x9e3779b97f4a7c15);
    return chains.count ? &chains.heads[fm_hash(key.text, seed) & (chains.count - 1)] : NULL;
}

static void *search(const struct fm_segment *segment, uint32_t offset, struct fm_key key, struct fm_ref owner)
{
    for (uint32_t steps = fm_lines(segment); offset; steps--) {
        struct fm_record *record = steps ? fm_at(segment, offset, sizeof *record) : NULL;
        struct fm_text text;
        if (!record) {
            fm_condemn(segment);
            break;
        }
        if (fm_same_ref(record->owner, owner) && fm_record_at(segment, offset, key.kind, &text) &&
            fm_same_text(text, key.text))
            return fm_is_retired(record) ? NULL : record;
        offset = fm_load(&record->next);
    }
    return NULL;
}

void *fm_find(const struct fm_segment *segment, struct fm_key key)
{
    struct fm_ref owner = fm_ref(segment, key.owner);
    fm_atomic32 *head = head_for(segment, key, owner);
    return head ? search(segment, fm_load(head), key, owner) : NULL;
}

void *fm_draft(const struct fm_segment *segment, struct fm_key key, struct fm_making making)
{
    uint32_t key_at = fixed_size(segment, key.kind) + making.extra_bytes;
    if (key.text.length > UINT16_MAX || !fm_make_table(segment, kinds[key.kind].table, FM_FOR_LIMITS))
        return NULL;
    uint32_t offset = fm_allocate(segment, key_at + key.text.length + kinds[key.kind].after_key, making.need);
    if (!offset)
        return NULL;
    struct fm_record *record = (struct fm_record *)(segment->base + offset);
    atomic_init(&record->stamp, making.stamp);
    record->owner = fm_ref(segment, key.owner);
    record->key_at = (uint16_t)key_at;
    record->key_length = (uint16_t)key.text.length;
    record->kind = (uint16_t)key.kind;
    record->flags = making.flags;
    memcpy((char *)record + key_at, key.text.bytes, key.text.length);
    atomic_store(&record->tag, FM_TAG_MARK | (fm_add(&segment->header->tags, 1) + 1));
    return record;
}

void *fm_publish(const struct fm_segment *segment, struct fm_key key, void *draft)
{
    struct fm_record *record = draft;
    fm_atomic32 *head = record ? head_for(segment, key, record->owner) : NULL;
    if (!head)
        return NULL;
    uint32_t first = fm_load(head);
    do {
        void *earlier = search(segment, first, key, record->owner);
        if (earlier)
            return earlier;
        atomic_store(&record->next, first);
    } while (!fm_cas(head, &first, fm_offset(segment, record)));
    fm_add(&segment->header->counts[key.kind], 1);
    return record;
}

void *fm_obtain(const struct fm_segment *segment, struct fm_key key, struct fm_making making, bool may_make)
{
    for (int tries = 0; tries < OBTAIN_TRIES; tries++) {
        void *record = fm_find(segment, key);
        if (!record && may_make)
            record = fm_publish(segment, key, fm_draft(segment, key, making));
        if (!record || fm_touch(segment, record, making.stamp))
            return record;
    }
    return NULL;
}

static bool touch(const struct fm_segment *segment, struct fm_record *record, uint32_t stamp, int owners_left)
{
    if (record->owner.offset) {
        struct fm_record *owner = owners_left ? fm_follow(segment, record->owner, 0, NULL) : NULL;
        if (!owner || !touch(segment, owner, stamp, owners_left - 1))
            return false;
    }
    uint32_t seen = fm_load(&record->stamp);
    while (seen < stamp && !fm_cas(&record->stamp, &seen, stamp)) {}
    return !(seen & FM_RETIRED);
}

bool fm_touch(const struct fm_segment *segment, void *record, uint32_t stamp)
{
    return record && touch(segment, record, stamp, FM_MOST_OWNERS);
}

bool fm_retire(const struct fm_segment *segment, struct fm_record *record, uint32_t seen, uint32_t number)
{
    if (seen & FM_RETIRED)
        return false;
    fm_atomic32 *count = &segment->header->counts[record->kind % FM_KINDS];
    fm_add(count, (uint32_t)-1);
    if (fm_cas(&record->stamp, &seen, FM_RETIRED | number))
        return true;
    fm_add(count, 1);
    return false;
}
