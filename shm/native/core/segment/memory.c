/* The allocator: one bit for each line, taken by compare-and-swap, lowest address first.
 *
 * Nobody gives memory back. What a killed process took, or the loser of a race wrote in vain, is
 * found by the next sweep like all else that nothing leads to. So there is no list for a kill to break.
 */
#include "core/segment/memory.h"

#include <errno.h>
#include <fcntl.h>

/* The largest set of rules, twice, and a little more. */
#define KEPT_FOR_THE_OPERATOR (1280 * 1024)
#define KEPT_AT_LEAST (256 * 1024)

uint32_t fm_lines_for(const struct fm_segment *segment, enum fm_need need)
{
    uint32_t size = segment->settings.size, step = size / 64 > KEPT_AT_LEAST ? size / 64 : KEPT_AT_LEAST;
    /* Rings come back within a minute, so new series need enough room to get by until then. */
    uint32_t kept[] = {[FM_FOR_FOLDING] = step / 2, [FM_FOR_TOTALS] = step, [FM_FOR_MANY] = 2 * step,
                       [FM_FOR_EXTRAS] = (step > KEPT_AT_LEAST ? 5 : 3) * step};
    return (need ? size - KEPT_FOR_THE_OPERATOR - kept[need] : size) / FM_LINE;
}

static bool make_ready(const struct fm_segment *segment, uint32_t pages, enum fm_need need)
{
    uint32_t ready = fm_load(&segment->header->ready);
    uint32_t slack = need > FM_FOR_FOLDING ? FM_SLACK : need == FM_FOR_FOLDING ? FM_SLACK / 2 : 0;
    uint32_t wanted = fm_round_up(pages * FM_PAGE + slack, FM_CHUNK);
    if (wanted <= ready)
        return true;
    if (segment->fd >= 0) {
        if (!fm_is_file(segment, segment->fd))
            return false;
        /* A profiler's timer can interrupt a few times, but a chunk takes only microseconds. */
        int error = EINTR;
        for (int tries = 0; error == EINTR && tries < 100; tries++)
            error = posix_fallocate(segment->fd, ready, wanted - ready);
        if (error)
            return false;
    }
    while (ready < wanted && !fm_cas(&segment->header->ready, &ready, wanted)) {}
    return true;
}

/* A bit for each line of a page at which that many free ones begin. */
static uint64_t free_runs(uint64_t used, unsigned lines)
{
    uint64_t runs = ~used;
    for (unsigned length = 1; length < lines && runs; length++)
        runs &= runs >> 1;
    return runs;
}

static uint32_t take_lines(const struct fm_segment *segment, unsigned lines, enum fm_need need)
{
    fm_atomic32 *cursor = &segment->header->cursors[lines - 1];
    uint32_t start = fm_load(cursor), first = segment->arena_at / FM_PAGE, end = fm_lines_for(segment, need) / 64;
    uint32_t page = start > first ? start : first, offset = 0;
    while (page < end && !offset) {
        uint64_t used = fm_load(&fm_used(segment)[page]), runs = free_runs(used, lines);
        if (!runs)
            page++;
        else if (!make_ready(segment, page + 1, need))
            break;
        else if (fm_cas(&fm_used(segment)[page], &used, used | fm_run_of(lines) << __builtin_ctzll(runs)))
            offset = page * FM_PAGE + (uint32_t)__builtin_ctzll(runs) * FM_LINE;
    }
    if (page != start)
        fm_cas(cursor, &start, page);
    return offset;
}

static uint32_t take_pages(const struct fm_segment *segment, uint32_t pages, enum fm_need need)
{
    uint32_t end = fm_lines_for(segment, need) / 64, run = 0;
    for (uint32_t page = segment->arena_at / FM_PAGE; page < end; page++) {
        run = fm_load(&fm_used(segment)[page]) ? 0 : run + 1;
        if (run < pages)
            continue;
        if (!make_ready(segment, page + 1, need))
            break;
        uint32_t first = page + 1 - pages, taken = 0;
        for (uint64_t free = 0; taken < pages && fm_cas(&fm_used(segment)[first + taken], &free, UINT64_MAX);)
            taken++;
        if (taken == pages)
            return first * FM_PAGE;
        run = 0;
    }
    return 0;
}

static void sweep_by(const struct fm_segment *segment, int64_t time) { fm_lower(&segment->header->sweep_at, time); }

void fm_ask_for_sweep(const struct fm_segment *segment)
{
    sweep_by(segment, fm_load(&segment->header->sweep.next_sweep));
}

int64_t fm_retiring_due(const struct fm_segment *segment, unsigned wanted)
{
    struct fm_sweep *sweep = &segment->header->sweep;
    int64_t due = fm_load(&sweep->next_retiring), if_full = fm_load(&sweep->next_for_a_full_family);
    due = wanted & FM_WANTED_IN_A_FULL_FAMILY && if_full < due ? if_full : due;
    /* Only damage, or a setting that has since been lowered, puts it further off. */
    return due > fm_now(segment) + (fm_load(&segment->header->retire_after) + INT64_C(1)) * FM_SECOND ? 0 : due;
}

void fm_ask_for_room(const struct fm_segment *segment, enum fm_wanted wanted)
{
    struct fm_sweep *sweep = &segment->header->sweep;
    if (wanted & ~fm_load(&sweep->wanted))
        atomic_fetch_or(&sweep->wanted, wanted);
    sweep_by(segment, fm_retiring_due(segment, wanted));
}

bool fm_has_room(const struct fm_segment *segment, uint32_t count, uint32_t limit, enum fm_wanted wanted)
{
    if (fm_is_crowded(count, limit))
        fm_ask_for_room(segment, wanted);
    return (int32_t)count < (int32_t)limit;
}

uint32_t fm_allocate(const struct fm_segment *segment, size_t size, enum fm_need need)
{
    uint32_t lines = fm_round_up(size, FM_LINE) / FM_LINE;
    uint32_t offset = lines <= 64 ? take_lines(segment, lines, need) : take_pages(segment, (lines + 63) / 64, need);
    if (!offset) {
        fm_ask_for_sweep(segment);
        fm_ask_for_room(segment, FM_WANTED_FOR_CALLS | FM_WANTED_FOR_OWN);
        return 0;
    }
    /* A reader that sees the zeros must also see the `sweeps` that came before the lines were freed. */
    atomic_thread_fence(memory_order_release);
    memset(segment->base + offset, 0, (size_t)lines * FM_LINE);
    if (atomic_fetch_sub(&segment->header->lines_until_sweep, lines) <= lines)
        sweep_by(segment, 0);
    return offset;
}

void *fm_block(const struct fm_segment *segment, fm_atomic32 *link, size_t size, enum fm_need need)
{
    uint32_t offset = fm_load(link);
    if (!offset) {
        uint32_t fresh = fm_allocate(segment, size, need);
        if (fm_cas(link, &offset, fresh))
            offset = fresh;
    }
    return fm_at(segment, offset, size);
}
