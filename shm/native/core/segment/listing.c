/* Reading while a sweep goes on.
 *
 * Memory is freed only after the header's `sweeps` has moved, so a reader takes one small step at
 * a time, and takes it again if that number moved meanwhile. Each stamp is read once, and a record
 * follows what was read of its owner, so the records of one label set are shown all or none.
 */
#include "core/segment/listing.h"

#include <stdlib.h>

/* A retry needs a sweep to move on during the walk of one chain. */
#define CHAIN_TRIES 64

static enum fm_standing standing_of(struct fm_record *record, unsigned kind, uint32_t published)
{
    uint32_t stamp = fm_load(&record->stamp);
    if (kind == FM_REMAINDER && ((struct fm_series *)record)->made_in > published)
        return FM_GONE;
    return !(stamp & FM_RETIRED) ? FM_SHOWN : stamp - FM_RETIRED > published ? FM_LEAVING : FM_GONE;
}

static bool grow(struct fm_listing *listing)
{
    size_t capacity = listing->capacity ? 2 * listing->capacity : 1024;
    struct fm_listed *records = realloc(listing->records, capacity * sizeof *records);
    if (records) {
        listing->records = records;
        listing->capacity = capacity;
    }
    return records;
}

static enum fm_read list_chain(const struct fm_segment *segment, uint32_t offset, struct fm_listing *listing)
{
    for (uint32_t steps = fm_lines(segment); offset; steps--) {
        struct fm_record *record = fm_at(segment, offset, sizeof *record);
        unsigned kind = record ? *(volatile uint16_t *)&record->kind : 0;
        if (!steps || listing->count > fm_lines(segment) || !fm_record_at(segment, offset, kind, NULL))
            return FM_READ_DAMAGE;
        if (listing->count == listing->capacity && !grow(listing))
            return FM_READ_NO_MEMORY;
        if (fm_load(&record->stamp) >= listing->used_since) {
            struct fm_record *owner = fm_follow(segment, record->owner, 0, NULL);
            struct fm_listed listed = {fm_load(&record->tag), owner ? fm_load(&owner->tag) : 0, offset, (uint16_t)kind,
                                       standing_of(record, kind, listing->published), record->owner.offset != 0};
            if (listed.tag && listed.standing != FM_GONE)
                listing->records[listing->count++] = listed;
        }
        offset = fm_load(&record->next);
    }
    return FM_READ;
}

/* By the digits of their tags, which takes a fifth of the time of qsort(). */
static bool sort(struct fm_listing *listing)
{
    enum { BITS = 8, DIGITS = 1 << BITS };
    struct fm_listed *from = listing->records, *to = malloc(listing->count * sizeof *to);
    if (!to)
        return false;
    uint64_t differing = 0;
    for (size_t i = 0; i < listing->count; i++)
        differing |= from[i].tag ^ from[0].tag;
    for (unsigned shift = 0; shift < 64 && differing >> shift; shift += BITS) {
        size_t next[DIGITS + 1] = {0};
        for (size_t i = 0; i < listing->count; i++)
            next[(from[i].tag >> shift) % DIGITS + 1]++;
        for (unsigned digit = 1; digit < DIGITS; digit++)
            next[digit] += next[digit - 1];
        for (size_t i = 0; i < listing->count; i++)
            to[next[(from[i].tag >> shift) % DIGITS]++] = from[i];
        listing->records = to;
        to = from;
        from = listing->records;
    }
    listing->capacity = listing->count;
    free(to);
    return true;
}

static const struct fm_listed *among(const struct fm_listed *first, size_t count, uint64_t tag)
{
    for (; count > 1; count -= count / 2)
        first += first[count / 2].tag <= tag ? count / 2 : 0;
    return count && first->tag == tag ? first : NULL;
}

const struct fm_listed *fm_listed_with(const struct fm_listing *listing, uint64_t tag)
{
    return among(listing->records, listing->count, tag);
}

/* An owner is older than what it owns, so it has had its turn. */
static void follow_owner(const struct fm_listing *listing, struct fm_listed *listed)
{
    uint64_t older = (uint64_t)(listed - listing->records), tags_between = listed->tag - listed->owner_tag;
    size_t farthest = (size_t)(tags_between < older ? tags_between : older);
    const struct fm_listed *owner = among(listed - farthest, farthest, listed->owner_tag);
    if (!owner || owner->standing != FM_SHOWN)
        listed->standing = owner && owner->kind == FM_SERIES ? owner->standing : FM_GONE;
    else if (listed->kind == FM_TWIN || listed->kind == FM_REMAINDER)
        listed->standing = FM_SHOWN; /* until the remainder that takes its totals is */
}

enum fm_read fm_list(const struct fm_segment *segment, enum fm_table table, uint32_t used_since,
                     struct fm_listing *listing)
{
    *listing = (struct fm_listing){.published = fm_load(&segment->header->sweep.published), .used_since = used_since};
    uint32_t sweeps = fm_load(&segment->header->sweeps);
    struct fm_chains chains = fm_chains(segment, table);
    for (uint32_t chain = 0; chain < chains.count; chain++) {
        size_t before = listing->count;
        enum fm_read outcome = FM_READ;
        for (int tries = 0; tries < CHAIN_TRIES && (tries || fm_load(&chains.heads[chain])); tries++) {
            listing->count = before;
            outcome = list_chain(segment, fm_load(&chains.heads[chain]), listing);
            if (fm_was_steady(segment, &sweeps))
                break;
        }
        if (outcome != FM_READ)
            return outcome;
    }
    if (listing->count && !sort(listing))
        return FM_READ_NO_MEMORY;
    for (size_t position = 0; position < listing->count; position++)
        if (listing->records[position].has_owner)
            follow_owner(listing, &listing->records[position]);
    return FM_READ;
}
