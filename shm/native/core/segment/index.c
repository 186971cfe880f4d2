/* The hash index: open addressing over offsets, with insertion but no removal.
 *
 * A record is written whole and then published by one compare-and-swap of an
 * empty position. A writer killed before the swap leaves memory that nothing refers
 * to; one killed after it leaves a complete record. Writers with equal keys walk
 * the same positions, so the loser of a race always meets the winner's record.
 */
#include "core/segment/index.h"

#include <string.h>

/* The limits on records keep the index well under full, where runs this long do not occur. */
#define LONGEST_RUN 1024

/* FNV-1a with a final mix, since positions are chosen by the low bits. */
uint64_t fm_hash(struct fm_text text)
{
    uint64_t hash = UINT64_C(0xcbf29ce484222325);
    for (size_t i = 0; i < text.length; i++)
        hash = (hash ^ (unsigned char)text.bytes[i]) * UINT64_C(0x100000001b3);
    hash = (hash ^ hash >> 32) * UINT64_C(0x9e3779b97f4a7c15);
    return hash ^ hash >> 32;
}

static uint32_t fixed_size(const struct fm_segment *segment, enum fm_kind kind)
{
    switch (kind) {
    case FM_RESOURCE:
        return sizeof(struct fm_resource);
    case FM_NODE:
        return sizeof(struct fm_node);
    case FM_STATE:
        return sizeof(struct fm_state);
    case FM_FAMILY:
        return sizeof(struct fm_family);
    case FM_SERIES:
        return segment->series_bytes;
    default:
        return sizeof(struct fm_record);
    }
}

void *fm_record_at(const struct fm_segment *segment, uint32_t offset, enum fm_kind kind,
                   struct fm_text *key)
{
    const volatile struct fm_record *shared = fm_at(segment, offset, sizeof *shared);
    if (!shared)
        return NULL;
    struct fm_record record = *shared;
    if (record.kind != kind || record.key_at < fixed_size(segment, kind) ||
        (uint64_t)record.key_at + record.key_length > record.size)
        return NULL;
    char *whole = fm_at(segment, offset, record.size);
    if (whole)
        *key = (struct fm_text){whole + record.key_at, record.key_length};
    return whole;
}

/* The record with this key. If there is none and `draft` is given, it becomes that record. */
static void *probe(const struct fm_segment *segment, struct fm_key key, void *draft)
{
    uint64_t start = fm_hash(key.text) + ((key.owner + key.kind) * UINT64_C(0x9e3779b97f4a7c15) >> 32);
    for (unsigned step = 0; step < LONGEST_RUN; step++) {
        fm_atomic32 *position = &fm_index(segment)[(start + step) & (segment->settings.index_size - 1)];
        uint32_t offset = fm_load(position);
        if (!offset && (!draft || fm_cas(position, &offset, fm_offset(segment, draft))))
            return draft;

        struct fm_record *record = fm_at(segment, offset, sizeof *record);
        if (!record) {
            fm_condemn(segment);
            return NULL;
        }
        struct fm_text text;
        if (record->owner == key.owner && fm_record_at(segment, offset, key.kind, &text) &&
            text.length == key.text.length && !memcmp(text.bytes, key.text.bytes, text.length))
            return record;
    }
    return NULL;
}

void *fm_find(const struct fm_segment *segment, struct fm_key key)
{
    return probe(segment, key, NULL);
}

void *fm_draft(const struct fm_segment *segment, struct fm_spares *spares, struct fm_key key)
{
    uint32_t key_at = fixed_size(segment, key.kind);
    uint32_t size = fm_round_up(key_at + key.text.length, FM_LINE);
    struct fm_spare *spare = &spares->of[key.kind];
    if (spare->size < size) {
        uint32_t offset = fm_allocate(segment, size);
        if (!offset)
            return NULL;
        *spare = (struct fm_spare){offset, size};
    }
    struct fm_record *record = (struct fm_record *)(segment->base + spare->offset);
    *record = (struct fm_record){(uint16_t)key.kind, (uint16_t)key.text.length, spare->size, key_at,
                                 key.owner};
    memcpy((char *)record + key_at, key.text.bytes, key.text.length);
    return record;
}

void *fm_publish(const struct fm_segment *segment, struct fm_spares *spares, struct fm_key key,
                 void *draft)
{
    void *record = probe(segment, key, draft);
    if (record == draft)
        spares->of[key.kind] = (struct fm_spare){0};
    return record;
}

void *fm_intern(const struct fm_segment *segment, struct fm_spares *spares, struct fm_key key,
                fm_atomic32 *count, uint32_t limit)
{
    void *record = fm_find(segment, key);
    if (record || fm_load(count) >= limit)
        return record;
    void *draft = fm_draft(segment, spares, key);
    if (draft && (record = fm_publish(segment, spares, key, draft)) == draft)
        fm_add(count, 1);
    return record;
}
