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

static int by_tag(const void *left, const void *right)
{
    uint64_t a = ((const struct fm_listed *)left)->tag, b = ((const struct fm_listed *)right)->tag;
    return (a > b) - (a < b);
}

const struct fm_listed *fm_listed_with(const struct fm_listing *listing, uint64_t tag)
{
    struct fm_listed wanted = {.tag = tag};
    return listing->count ? bsearch(&wanted, listing->records, listing->count, sizeof wanted, by_tag) : NULL;
}

/* An owner is older than what it owns, so it has had its turn. */
static void follow_owner(const struct fm_listing *listing, struct fm_listed *listed)
{
    const struct fm_listed *owner = fm_listed_with(listing, listed->owner_tag);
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
    if (listing->count)
        qsort(listing->records, listing->count, sizeof *listing->records, by_tag);
    for (size_t position = 0; position < listing->count; position++)
        if (listing->records[position].has_owner)
            follow_owner(listing, &listing->records[position]);
    return FM_READ;
}
