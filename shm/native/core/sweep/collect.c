/* Every block that a record can lead to must be spared here, or the next sweep frees it. */
#include "core/sweep/collect.h"
#include "core/calls/exemplars.h"
#include "core/calls/ring.h"
#include "core/limits/budgets.h"
#include "core/limits/leases.h"
#include "core/limits/permits.h"
#include "core/limits/refused.h"
#include "core/limits/states.h"
#include "core/samples/samples.h"
#include "core/sweep/retire.h"

/* Returns the block, or NULL if there is none. */
static void *spare(const struct fm_segment *segment, uint32_t offset, size_t size)
{
    void *block = fm_at(segment, offset, size);
    uint32_t end = offset / FM_LINE + fm_round_up(size, FM_LINE) / FM_LINE;
    for (uint32_t line = offset / FM_LINE, count; block && line < end; line += count) {
        fm_atomic64 *doomed = &fm_doomed(segment)[line / 64];
        count = end - line < 64 - line % 64 ? end - line : 64 - line % 64;
        uint64_t left = atomic_load_explicit(doomed, memory_order_relaxed) & ~(fm_run_of(count) << line % 64);
        atomic_store_explicit(doomed, left, memory_order_relaxed);
    }
    return block;
}

static void spare_codes(const struct fm_segment *segment, uint32_t offset)
{
    unsigned seen = 0;
    struct fm_text text;
    for (struct fm_code *code; (code = fm_next_code(segment, &offset, &seen, &text));)
        spare(segment, fm_offset(segment, code), sizeof *code + text.length);
}

static void spare_node(const struct fm_segment *segment, uint32_t offset) { spare(segment, offset, FM_LINE); }

static void count_fine_lines(const struct fm_segment *segment, uint32_t lines)
{
    if (lines)
        fm_add(&segment->header->sweep.fine_lines_off, lines);
}

/* Returns how many nodes it has. */
static uint32_t spare_fine(const struct fm_segment *segment, struct fm_fine tree)
{
    int nodes = fm_fine_walk(segment, tree, &(struct fm_fine_walk){.node = spare_node});
    uint32_t lines = nodes > 0 ? (uint32_t)nodes : 0;
    count_fine_lines(segment, lines);
    return lines;
}

/* Returns how many pieces its ring has, and nodes its fine buckets. */
static uint32_t spare_series(const struct fm_segment *segment, struct fm_series *series)
{
    uint32_t pieces = 0;
    fm_ring_trim(segment, series);
    struct fm_rings *rings = spare(segment, fm_rings_in(fm_load(&series->head)), sizeof *rings);
    for (unsigned i = 0; rings && i < FM_SECOND_CHECKPOINTS / FM_PIECE_CHECKPOINTS; i++)
        pieces += !!spare(segment, fm_load(&rings->pieces[i]), FM_PIECE_CHECKPOINTS * sizeof(struct fm_checkpoint));
    spare(segment, fm_load(&series->more_stripes), (FM_STRIPES - 1) * segment->stripe_bytes);
    if (spare(segment, fm_load(&fm_first_stripe(series)->exemplars), fm_exemplars_bytes(segment)))
        count_fine_lines(segment, fm_exemplars_bytes(segment) / FM_LINE);
    struct fm_stripe *stripes[FM_STRIPES];
    for (unsigned i = 0, count = fm_stripes_of(segment, series, stripes); i < count; i++)
        pieces += spare_fine(segment, fm_fine_of(stripes[i]));
    spare_codes(segment, fm_load(&series->more_codes));
    spare_codes(segment, fm_load(&series->refusals));
    return pieces;
}

/* Others only ever add to a list's front, so a swap fails only there. Returns the link that now leads past `offset`. */
static fm_atomic32 *take_out(const struct fm_segment *segment, fm_atomic32 *link, uint32_t offset, size_t link_at)
{
    uint32_t next = fm_load((fm_atomic32 *)(segment->base + offset + link_at)), seen = offset;
    for (uint32_t steps = fm_lines(segment); !fm_cas(link, &seen, next); seen = offset) {
        if (!steps-- || !fm_at(segment, seen, FM_LINE))
            return NULL;
        link = (fm_atomic32 *)(segment->base + seen + link_at);
    }
    return link;
}

static uint32_t prune(const struct fm_segment *segment, struct fm_resource *resource)
{
    uint32_t count = 0;
    struct fm_series *series;
    for (fm_atomic32 *link = &resource->first_series; link && (series = fm_series_at(segment, fm_load(link)));) {
        if (count++ == fm_lines(segment))
            break;
        link = fm_is_retired(series)
                   ? take_out(segment, link, fm_offset(segment, series), offsetof(struct fm_series, next_of_resource))
                   : &series->next_of_resource;
    }
    return count;
}

/* Returns how many other records and blocks that took. */
static uint32_t spare_record(const struct fm_segment *segment, struct fm_record *record, unsigned kind)
{
    struct fm_text text;
    if (!fm_record_at(segment, fm_offset(segment, record), kind, &text))
        return 0;
    spare(segment, fm_offset(segment, record), (size_t)(text.bytes - (char *)record) + text.length);
    if (kind == FM_BUDGET)
        spare(segment, fm_offset(segment, record), sizeof(struct fm_budget));
    if (kind == FM_RESOURCE)
        return prune(segment, (struct fm_resource *)record);
    if (kind >= FM_SERIES && kind <= FM_REMAINDER)
        return spare_series(segment, (struct fm_series *)record);
    if (kind == FM_STATE || kind == FM_VALUE_POOL) {
        fm_atomic32 *link = &((struct fm_state *)record)->more;
        struct fm_permit_block *block;
        for (int i = 0; i < FM_MOST_PERMIT_BLOCKS && (block = spare(segment, fm_load(link), sizeof *block)); i++)
            link = &block->more;
    } else if ((kind == FM_SAMPLE || kind == FM_PART) && fm_has_cells((struct fm_sample *)record)) {
        return spare_fine(segment, fm_fine_of_sample((struct fm_sample *)record));
    } else if (kind == FM_PART) {
        struct fm_stored_text *stored = fm_text_of_part(segment, (struct fm_sample *)record, &text);
        if (stored)
            spare(segment, fm_offset(segment, stored), offsetof(struct fm_stored_text, bytes) + text.length);
    }
    return 0;
}

/* Those that end with their owner, and the limits' states, which end when their time is up. */
static bool has_ended(const struct fm_segment *segment, struct fm_record *record, unsigned kind, uint32_t stamp)
{
    if (kind == FM_BUDGET)
        return stamp < fm_load(&segment->header->sweep.began) && fm_budget_is_idle(segment, fm_offset(segment, record));
    if (kind >= FM_STATE && kind <= FM_VALUE_POOL) {
        struct fm_state *state =
            kind == FM_PARAMETER ? NULL : fm_record_at(segment, fm_offset(segment, record), kind, NULL);
        return stamp < fm_load(&segment->header->sweep.began) && !(state && fm_state_is_claimed(segment, state));
    }
    return kind > FM_FAMILY && !fm_touch(segment, record, 0);
}

uint32_t fm_collect(const struct fm_segment *segment, fm_atomic32 *link)
{
    uint32_t count = 0, others = 0;
    for (uint32_t offset; link && (offset = fm_load(link));) {
        struct fm_record *record = fm_record_at(segment, offset, 0, NULL);
        if (!record || count++ == fm_lines(segment)) {
            link = NULL;
            break;
        }
        unsigned kind = record->kind;
        uint32_t stamp = fm_load(&record->stamp);
        if (stamp & FM_RETIRED ||
            (has_ended(segment, record, kind, stamp) && fm_retire_and_uncount(segment, record, stamp, 0))) {
            atomic_store(&record->tag, 0);
            link = take_out(segment, link, offset, offsetof(struct fm_record, next));
        } else {
            others += spare_record(segment, record, kind);
            link = &record->next;
        }
    }
    if (!link)
        fm_condemn(segment);
    return count + others;
}

void fm_spare_roots(const struct fm_segment *segment)
{
    struct fm_header *header = segment->header;
    for (unsigned table = 0; table < FM_TABLES; table++) {
        struct fm_chains chains = fm_chains(segment, table);
        spare(segment, fm_offset(segment, chains.heads), chains.count * sizeof *chains.heads);
    }
    spare(segment, fm_load(&header->spare_values), FM_SPARE_VALUES * sizeof(struct fm_spare_value));
    spare(segment, fm_load(&header->refused_keys), FM_REFUSED_BYTES);
    spare(segment, fm_load(&header->leases), fm_leases_bytes(segment));
    for (unsigned shelf = 0; shelf < FM_DOCUMENTS; shelf++) {
        uint64_t buffer = fm_load(&header->documents[shelf].buffer);
        spare(segment, (uint32_t)buffer, buffer >> 32);
    }
    for (uint32_t lane = 0; lane < fm_lanes_used(segment); lane++)
        for (struct fm_list_walk walk = fm_walk_list(segment, lane); fm_next_block(segment, &walk);)
            spare(segment, fm_offset(segment, walk.link), sizeof(struct fm_lane_block));
}
