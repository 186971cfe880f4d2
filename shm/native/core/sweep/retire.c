/* Retiring records so that no total in /metrics falls while it is still served.
 *
 * Some totals are sums of several records: a series' with its twins', and a histogram's over all the
 * series of a timing. When only some of those retire, their totals go into a remainder of the owner that stays.
 *
 * A remainder that readers can see is never changed. The sweeper retires it too, and adds it with the
 * rest to a new one. Readers count retired records up to, and new remainders from, the moment when
 * `published` reaches their sweep's number. A sweep that was cut short leaves remainders that nobody
 * has seen; the next one drops those, and folds the same records again.
 */
#include "core/sweep/retire.h"
#include "core/calls/ring.h"
#include "core/calls/totals.h"
#include "core/samples/samples.h"

#include <stdlib.h>

static bool is_sample(const struct fm_record *record) { return record->kind == FM_SAMPLE || record->kind == FM_PART; }

static void count_series(const struct fm_segment *segment, struct fm_series *series, bool is_striped, int change)
{
    struct fm_resource *resource = fm_above(segment, series, FM_RESOURCE, NULL);
    if (resource && series->record.kind != FM_REMAINDER)
        fm_add(&resource->series, (uint32_t)change);
    if (is_striped)
        fm_add(&segment->header->striped, (uint32_t)change);
}

bool fm_retire_and_uncount(const struct fm_segment *segment, struct fm_record *record, uint32_t seen, uint32_t number)
{
    if (seen & FM_RETIRED)
        return false;
    uint32_t offset = fm_offset(segment, record);
    if (is_sample(record) && fm_at(segment, offset, sizeof(struct fm_sample)))
        return fm_sample_retire(segment, (struct fm_sample *)record, seen, number);
    struct fm_series *series = fm_series_at(segment, offset);
    if (!series)
        return fm_retire(segment, record, seen, number);
    bool is_striped = fm_load(&series->more_stripes);
    count_series(segment, series, is_striped, -1);
    if (fm_retire(segment, record, seen, number))
        return true;
    count_series(segment, series, is_striped, 1);
    return false;
}

static uint32_t for_each(const struct fm_segment *segment, fm_atomic32 *head,
                         void (*treat)(const struct fm_segment *, struct fm_record *))
{
    uint32_t count = 0;
    struct fm_record *record = fm_record_at(segment, fm_load(head), 0, NULL);
    for (; record && count++ < fm_lines(segment); record = fm_record_at(segment, fm_load(&record->next), 0, NULL))
        treat(segment, record);
    return count;
}

/* Add a retired record to a remainder that only the sweeper can see, and mark it so that it is not added twice. */
static void add(const struct fm_segment *segment, struct fm_series *remainder, struct fm_series *series, bool is_timing)
{
    struct fm_totals totals;
    struct fm_words fine = {0};
    fm_totals_read(segment, series, &totals, &fine);
    if (is_timing)
        totals.codes.count = totals.refusals.count = 0;
    fm_totals_write(segment, remainder, &totals, &fine, true);
    free(fine.words);
    if (fm_last_second(series) > fm_last_second(remainder))
        atomic_store(&remainder->head, fm_head(2 * fm_last_second(series), 0));
    atomic_store(&series->record.stamp, FM_RETIRED | remainder->made_in);
}

/* Whether it is a remainder of a sweep that was cut short. */
static bool is_unfinished(const struct fm_segment *segment, const struct fm_series *remainder)
{
    struct fm_sweep *sweep = &segment->header->sweep;
    return remainder && remainder->made_in > fm_load(&sweep->published) &&
           remainder->made_in != fm_load(&sweep->number) + 1;
}

/* It may take the limits' memory, since it lets go of at least as much. Unless something is already retired
 * and `is_owed` a place, there is none without room for the old one's fine buckets. */
static struct fm_series *new_remainder_of(const struct fm_segment *segment, struct fm_record *owner, bool is_owed)
{
    uint32_t number = fm_load(&segment->header->sweep.number);
    struct fm_source here = {FM_FROM_HERE, 0};
    struct fm_key key = {FM_REMAINDER, owner, FM_BYTES_OF(here)};
    struct fm_series *old = fm_find(segment, key), *new;
    if (old && old->made_in == number + 1)
        return old;
    if (!(new = fm_draft_remainder(segment, key, FM_FOR_LIMITS)))
        return NULL;
    new->made_in = number + 1;
    bool counts = !is_unfinished(segment, old);
    if (old && counts && !is_owed && !fm_totals_reserve(segment, new, old))
        return NULL;
    if (old && fm_retire(segment, &old->record, fm_load(&old->record.stamp), counts ? number : 0) && counts)
        add(segment, new, old, owner->kind == FM_TIMING);
    return fm_publish(segment, key, new);
}

/* A series or twin whose owner stays can go only if there is a remainder with room for it. A twin of an idle series
 * shares that one's fate. */
static bool can_go(const struct fm_segment *segment, struct fm_series *series)
{
    struct fm_record *owner = fm_follow(segment, series->record.owner, 0, NULL);
    if (!owner || fm_is_retired(owner) || fm_load(&owner->stamp) < fm_load(&segment->header->sweep.idle_before))
        return series->record.kind == FM_SERIES;
    struct fm_series *remainder = new_remainder_of(segment, owner, false);
    return remainder && fm_totals_reserve(segment, remainder, series);
}

static void retire_if_idle(const struct fm_segment *segment, struct fm_record *record)
{
    struct fm_sweep *sweep = &segment->header->sweep;
    uint32_t stamp = fm_load(&record->stamp), wanted = fm_load(&sweep->retiring);
    struct fm_series *series = fm_series_at(segment, fm_offset(segment, record));
    if (record->kind == FM_REMAINDER && is_unfinished(segment, series)) {
        fm_retire_and_uncount(segment, record, stamp, 0);
    } else if (stamp >= fm_load(&sweep->idle_before)) {
        return;
    } else if (record->kind >= FM_FAMILY) {
        if (!fm_own_is_kept(segment, record, wanted))
            fm_retire_and_uncount(segment, record, stamp, 0);
    } else if (wanted & FM_WANTED_FOR_CALLS && (!series || can_go(segment, series))) {
        fm_retire_and_uncount(segment, record, stamp, fm_load(&sweep->number));
    }
}

uint32_t fm_retire_idle(const struct fm_segment *segment, fm_atomic32 *head)
{
    return for_each(segment, head, retire_if_idle);
}

static void fold(const struct fm_segment *segment, struct fm_record *record)
{
    struct fm_sweep *sweep = &segment->header->sweep;
    struct fm_family *family = fm_record_at(segment, fm_offset(segment, record), FM_FAMILY, NULL);
    if (family)
        atomic_store(&family->wanted, 0);
    struct fm_series *series = fm_series_at(segment, fm_offset(segment, record));
    struct fm_record *owner = series ? fm_follow(segment, record->owner, 0, NULL) : NULL;
    if (!owner)
        return;
    uint32_t number = fm_load(&sweep->number), published = fm_load(&sweep->published);
    if (fm_is_retired(owner))
        fm_retire_and_uncount(segment, record, fm_load(&record->stamp), number);
    uint32_t stamp = fm_load(&record->stamp);
    if (!(stamp & FM_RETIRED) || stamp - FM_RETIRED <= published || stamp - FM_RETIRED > number)
        return;
    if (fm_is_retired(owner))
        owner = fm_follow(segment, owner->owner, FM_TIMING, NULL);
    struct fm_series *remainder = owner && !fm_is_retired(owner) ? new_remainder_of(segment, owner, true) : NULL;
    if (remainder)
        add(segment, remainder, series, owner->kind == FM_TIMING);
}

uint32_t fm_fold_retired(const struct fm_segment *segment, fm_atomic32 *head) { return for_each(segment, head, fold); }
