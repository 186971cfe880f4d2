/* A family owns a sample for each label set, and a sample owns its parts: a gauge's values for each
 * lane, texts, and values carried over. Removing a sample is retiring it, which takes all its parts
 * along. A text is never changed, but replaced by one swap.
 */
#include "core/samples/samples.h"
#include "core/segment/deployments.h"

/* Of the segment's lines, for one family: a flooded metric leaves room for the others, its label
 * sets leave room for their lanes' values, and its exemplars leave room for both. */
#define EXEMPLARS_SHARE 8
#define SAMPLES_SHARE 4
#define PARTS_SHARE 2

#define MANY_SAMPLES 16

/* What a part's text is reckoned at. */
#define TEXT_LINES 2

struct fm_family *fm_family_for(const struct fm_segment *segment, struct fm_text definition, uint32_t stamp)
{
    struct fm_key key = {FM_FAMILY, NULL, definition};
    struct fm_making making = {.need = FM_FOR_TOTALS, .stamp = stamp};
    struct fm_family *family = fm_obtain(segment, key, making, false);
    if (family || !fm_has_room(segment, fm_count_of(segment, FM_FAMILY), FM_MAX_FAMILIES, FM_WANTED_FOR_OWN))
        return family;
    return fm_obtain(segment, key, making, true);
}

static void offer_as_keeper(const struct fm_segment *segment, struct fm_family *family, uint64_t deployment)
{
    uint64_t keeper = fm_load(&family->keeper);
    while (deployment && deployment != keeper &&
           fm_deployment_standing(segment, deployment) > fm_deployment_standing(segment, keeper) &&
           !fm_cas(&family->keeper, &keeper, deployment)) {}
}

void fm_family_declare(const struct fm_segment *segment, struct fm_family *family, const struct fm_seat *seat)
{
    uint32_t owner = fm_owner(seat);
    if (fm_load(&family->declarers[0]) == owner || fm_load(&family->declarers[1]) == owner)
        return;
    uint32_t last = atomic_exchange(&family->declarers[0], owner);
    if (!fm_owner_is_alive(segment, fm_load(&family->declarers[1])))
        atomic_store(&family->declarers[1], last);

    uint64_t mine = fm_deployment(seat->deployment), newest = fm_load(&family->newest);
    if (newest != mine) /* before it is forgotten */
        offer_as_keeper(segment, family, newest);
    offer_as_keeper(segment, family, mine);
    fm_note_deployment(&family->newest, mine);
}

void fm_family_remind(const struct fm_segment *segment, struct fm_family *family, const struct fm_seat *seat)
{
    if (fm_deployment(seat->deployment) != fm_load(&family->newest))
        offer_as_keeper(segment, family, fm_deployment(seat->deployment));
}

static void count(const struct fm_segment *segment, struct fm_sample *sample, int change)
{
    struct fm_family *family = fm_follow(segment, sample->family, FM_FAMILY, NULL);
    const struct fm_record *record = &sample->record;
    bool has_text = record->kind == FM_PART && !fm_has_cells(sample);
    uint32_t lines = fm_round_up(record->key_at + record->key_length, FM_LINE) / FM_LINE + (has_text ? TEXT_LINES : 0);
    if (family) {
        fm_add(&family->lines, (uint32_t)change * lines);
        fm_add(&family->samples, record->kind == FM_SAMPLE ? (uint32_t)change : 0);
    }
}

bool fm_sample_retire(const struct fm_segment *segment, struct fm_sample *sample, uint32_t seen, uint32_t number)
{
    count(segment, sample, -1);
    if (fm_retire(segment, &sample->record, seen, number))
        return true;
    count(segment, sample, 1);
    return false;
}

static bool is_under(const struct fm_segment *segment, struct fm_family *family, fm_atomic32 *count, uint32_t limit)
{
    uint32_t seen = fm_load(count);
    bool has_room = (int32_t)seen < (int32_t)limit;
    if (fm_is_crowded(seen, limit)) {
        unsigned wanted = has_room ? FM_WANTED_IN_A_FAMILY : FM_WANTED_IN_A_FULL_FAMILY;
        atomic_fetch_or(&family->wanted, wanted);
        fm_ask_for_room(segment, wanted);
    }
    return has_room;
}

static struct fm_sample *make(const struct fm_segment *segment, struct fm_family *family, struct fm_key key,
                              struct fm_making making)
{
    struct fm_sample *draft = fm_draft(segment, key, making);
    if (!draft)
        return NULL;
    draft->family = fm_ref(segment, family);
    atomic_store(&draft->born_ms, fm_now(segment) / FM_MILLISECOND);
    struct fm_sample *sample = fm_publish(segment, key, draft);
    if (sample == draft)
        count(segment, sample, 1);
    return sample;
}

/* Only damage gives a record fewer cells than its family's definition does. */
static struct fm_sample *with_cells(const struct fm_segment *segment, struct fm_sample *sample, unsigned cells)
{
    struct fm_text key;
    bool fits = sample && fm_record_at(segment, fm_offset(segment, sample), 0, &key) &&
                key.bytes >= (const char *)&sample->cell[cells];
    return fits ? sample : NULL;
}

struct fm_sample *fm_sample_for(const struct fm_segment *segment, struct fm_family *family,
                                struct fm_sample_shape shape, uint32_t stamp, bool past_the_limits)
{
    struct fm_key key = {FM_SAMPLE, family, shape.labels};
    bool is_one_of_many = !past_the_limits && (int32_t)fm_load(&family->samples) >= MANY_SAMPLES;
    struct fm_making making = {is_one_of_many ? FM_FOR_MANY : FM_FOR_TOTALS, stamp,
                               shape.is_lasting ? FM_IS_LASTING : 0, (uint16_t)(shape.cells * sizeof(double))};
    struct fm_sample *sample = fm_obtain(segment, key, making, false);
    if (!sample && (past_the_limits || (is_under(segment, family, &family->samples, segment->settings.max_series) &&
                                        is_under(segment, family, &family->lines, fm_lines(segment) / SAMPLES_SHARE))))
        sample = make(segment, family, key, making);
    return with_cells(segment, sample, shape.cells);
}

static enum fm_need need_of(uint64_t variant) { return variant < FM_FIRST_EXEMPLAR ? FM_FOR_TOTALS : FM_FOR_EXTRAS; }

struct fm_sample *fm_part_for(const struct fm_segment *segment, struct fm_family *family, void *owner,
                              struct fm_source source, unsigned cells, bool past_the_limits)
{
    struct fm_key key = {FM_PART, owner, FM_BYTES_OF(source)};
    struct fm_sample *part = fm_find(segment, key);
    if (!part && (past_the_limits || (source.detail < FM_FIRST_EXEMPLAR
                                          ? is_under(segment, family, &family->lines, fm_lines(segment) / PARTS_SHARE)
                                          : fm_load(&family->lines) < fm_lines(segment) / EXEMPLARS_SHARE)))
        part = make(segment, family, key,
                    (struct fm_making){need_of(source.detail), FM_FOREVER, 0, (uint16_t)(cells * sizeof(double))});
    return with_cells(segment, part, cells);
}

bool fm_put_text(const struct fm_segment *segment, struct fm_sample *part, unsigned variant, struct fm_text text)
{
    size_t size = offsetof(struct fm_stored_text, bytes) + text.length;
    bool fits = text.length <= FM_LARGEST_TEXT && !fm_has_cells(part);
    uint32_t offset = fits ? fm_allocate(segment, size, need_of(variant)) : 0;
    if (offset) {
        struct fm_stored_text *stored = (struct fm_stored_text *)(segment->base + offset);
        stored->number = fm_add(&segment->header->texts_and_marks, 1) + 1;
        stored->length = (uint32_t)text.length;
        memcpy(stored->bytes, text.bytes, text.length);
        atomic_store(&part->text, offset);
    }
    return offset;
}

struct fm_stored_text *fm_text_of_part(const struct fm_segment *segment, struct fm_sample *part, struct fm_text *text)
{
    uint32_t offset = fm_has_cells(part) ? 0 : fm_load(&part->text);
    struct fm_stored_text *stored = fm_at(segment, offset, sizeof *stored);
    size_t length = stored ? *(volatile uint32_t *)&stored->length : 0;
    if (!stored || length > FM_LARGEST_TEXT || !fm_at(segment, offset, offsetof(struct fm_stored_text, bytes) + length))
        return NULL;
    *text = (struct fm_text){stored->bytes, length};
    return stored;
}

void fm_sample_remove(const struct fm_segment *segment, struct fm_family *family, struct fm_text labels)
{
    struct fm_sample *sample = fm_find(segment, (struct fm_key){FM_SAMPLE, family, labels});
    if (sample)
        fm_add(&family->removals, 1);
    /* The swap fails only for a touch with a later second. */
    while (sample && !fm_is_retired(sample))
        fm_sample_retire(segment, sample, fm_load(&sample->record.stamp), 0);
}

static bool is_declared(const struct fm_segment *segment, struct fm_family *family)
{
    return fm_owner_is_alive(segment, fm_load(&family->declarers[0])) ||
           fm_owner_is_alive(segment, fm_load(&family->declarers[1]));
}

/* Whether a live process has a gauge's value in it, which may or must not be 0. */
static bool is_held(const struct fm_segment *segment, struct fm_record *sample, bool may_be_zero)
{
    for (struct fm_source lane = {FM_FROM_HERE, 0}; lane.detail < fm_lanes_used(segment); lane.detail++) {
        struct fm_sample *part = fm_find(segment, (struct fm_key){FM_PART, sample, FM_BYTES_OF(lane)});
        if (with_cells(segment, part, FM_GAUGE_CELLS) && (may_be_zero || fm_load(&part->cell[FM_GAUGE_OWN])) &&
            fm_owner_is_alive(segment, fm_load(&part->holder)))
            return true;
    }
    return false;
}

/* A value that a live process holds goes only if its own family has no other way to get room. */
bool fm_own_is_kept(const struct fm_segment *segment, struct fm_record *record, unsigned wanted)
{
    struct fm_family *family = fm_record_at(segment, fm_offset(segment, record), FM_FAMILY, NULL);
    if (family)
        return !(wanted & FM_WANTED_FOR_OWN) || (int32_t)fm_load(&family->samples) > 0 || is_declared(segment, family);
    if (!(family = fm_follow(segment, record->owner, FM_FAMILY, NULL)))
        return false;
    bool is_lasting = record->flags & FM_IS_LASTING;
    unsigned its_own = fm_load(&family->wanted);
    if (its_own)
        return is_lasting && !(its_own & FM_WANTED_IN_A_FULL_FAMILY) && is_held(segment, record, false);
    return !(wanted & FM_WANTED_FOR_OWN) ||
           (is_lasting && (is_declared(segment, family) || is_held(segment, record, true)));
}
