/* A sweep goes through these phases. Its whole state is in the header, so any worker can take the next steps.
 *
 *   DOOM     Copy the bitmap of used lines. Then raise `sweeps`.
 *   SETTLE   Wait until no visit is older than that. Touch the series of running calls.
 *   RETIRE   If room is wanted, retire what is idle.                                  (retire.c)
 *   FOLD     Add the retired series' totals to remainders. Then publish both at once. (retire.c)
 *   COLLECT  Unlink what is retired, and spare the lines of all the rest.             (collect.c)
 *            Then correct the count of the fine buckets' lines, and raise `sweeps` again.
 *   DRAIN    Wait until no visit is older than that.
 *   FREE     Free the lines that are still doomed.
 *
 * Lines taken after DOOM are not doomed, and those taken before were published by the end of SETTLE or
 * never will be. A visit that begins after DOOM sees a new `sweeps`, and so touches whatever it has
 * cached before using it. One that begins after COLLECT cannot find what was unlinked.
 *
 * Nobody waits here: a worker that cannot take a step goes on with its call. A stopped worker only
 * delays the sweep. If one is killed in the middle of a step, the next begins again at DOOM.
 */
#include "core/sweep/sweep.h"
#include "core/calls/flight.h"
#include "core/limits/documents.h"
#include "core/sweep/collect.h"
#include "core/sweep/retire.h"

enum phase { RESTING, DOOM, SETTLE, RETIRE, FOLD, COLLECT, DRAIN, FREE, PHASES };

/* Work is reckoned in words of a bitmap. A call does about a tenth of a millisecond of it. */
#define A_LITTLE 16384
#define A_LOT (16 * A_LITTLE)
#define PER_RECORD 16
#define PER_LANE 64

#define TRY_AGAIN_AFTER FM_MILLISECOND
#define STALLED_AFTER (60 * FM_SECOND)
#define QUIET_AFTER (60 * FM_SECOND)
#define LEAST_GROWTH (256 * 1024 / FM_LINE)
#define USUAL_GROWTH (1024 * 1024 / FM_LINE)
#define RETIRINGS_PER_IDLE_TIME 60

struct run {
    const struct fm_segment *segment;
    struct fm_sweep *sweep;
    int64_t work_left;
    uint32_t cursor;
};

static void enter(struct run *run, enum phase phase)
{
    atomic_store(&run->sweep->phase, phase);
    atomic_store(&run->sweep->table, 0);
    run->cursor = 0;
    if (phase == COLLECT)
        atomic_store(&run->sweep->fine_lines_off, -fm_load(&run->segment->header->fine_lines));
}

static void begin(struct run *run, int64_t now)
{
    struct fm_sweep *sweep = run->sweep;
    fm_finish_move(run->segment);
    uint32_t wanted = fm_load(&sweep->wanted);
    if (wanted && now >= fm_retiring_due(run->segment, wanted)) {
        int64_t pause = fm_load(&run->segment->header->retire_after) * FM_SECOND / RETIRINGS_PER_IDLE_TIME;
        int64_t next = now + (pause > FM_SECOND ? pause : FM_SECOND);
        atomic_fetch_or(&sweep->retiring, wanted);
        atomic_fetch_and(&sweep->wanted, ~wanted);
        atomic_store(&sweep->next_retiring, next);
        if (wanted & FM_WANTED_IN_A_FULL_FAMILY)
            atomic_store(&sweep->next_for_a_full_family, next);
    }
    atomic_store(&sweep->waiting_since, 0);
    atomic_store(&run->segment->header->sweep_at, 0);
    enter(run, DOOM);
}

static bool has_pages_left(const struct run *run)
{
    return run->cursor < run->segment->settings.size / FM_PAGE &&
           run->cursor < fm_load(&run->segment->header->ready) / FM_PAGE;
}

static void doom(struct run *run)
{
    const struct fm_segment *segment = run->segment;
    for (; has_pages_left(run); run->cursor++) {
        if (run->work_left-- <= 0)
            return;
        uint64_t used = fm_load(&fm_used(segment)[run->cursor]);
        atomic_store_explicit(&fm_doomed(segment)[run->cursor], used, memory_order_relaxed);
    }
    struct fm_sweep *sweep = run->sweep;
    uint32_t began = fm_stamp(segment, fm_now(segment), 0), idle = fm_load(&segment->header->retire_after);
    atomic_store(&sweep->began, began);
    if (fm_load(&sweep->retiring)) {
        fm_add(&sweep->number, 2);
        /* What a sweep that was cut short found idle must stay so, or a record could outlast its owner. */
        if (began > idle && began - idle > fm_load(&sweep->idle_before))
            atomic_store(&sweep->idle_before, began - idle);
    }
    fm_add(&segment->header->sweeps, 1);
    enter(run, SETTLE);
}

/* False if a visit is in the way. */
static bool wait_for_visits(struct run *run, enum phase next)
{
    const struct fm_segment *segment = run->segment;
    uint32_t stamp = fm_stamp(segment, fm_now(segment), 0);
    for (; run->cursor < fm_lanes_used(segment); run->cursor++, run->work_left -= PER_LANE) {
        if (run->work_left <= 0)
            return true;
        if (!fm_settle_lane(segment, run->cursor, stamp))
            return false;
    }
    if (next != FREE && !fm_documents_are_at_rest(segment))
        return false;
    atomic_store(&run->sweep->live_lines, 0);
    enter(run, next);
    return true;
}

/* Give `treat` each chain of these tables in turn. It returns how many records it met. True at the end. */
static bool walk(struct run *run, unsigned tables, uint32_t (*treat)(const struct fm_segment *, fm_atomic32 *))
{
    for (uint32_t table = fm_load(&run->sweep->table); table < FM_TABLES; table++, run->cursor = 0) {
        struct fm_chains chains = fm_chains(run->segment, table);
        atomic_store(&run->sweep->table, table);
        for (; tables >> table & 1 && run->cursor < chains.count; run->cursor++) {
            if (run->work_left-- <= 0)
                return false;
            if (fm_load(&chains.heads[run->cursor]))
                run->work_left -= PER_RECORD * (int64_t)treat(run->segment, &chains.heads[run->cursor]);
        }
    }
    return true;
}

/* The next sweep comes when half as much again has been taken, or half of the room that is left. */
static void rest(struct run *run)
{
    const struct fm_segment *segment = run->segment;
    struct fm_header *header = segment->header;
    int64_t live = fm_load(&run->sweep->live_lines), growth = live / 2 > USUAL_GROWTH ? live / 2 : USUAL_GROWTH;
    int64_t room = (int64_t)fm_lines_for(segment, FM_FOR_EXTRAS) - segment->arena_at / FM_LINE - live;
    growth = growth < room / 2 ? growth : room / 2;
    for (size_t i = 0; i < sizeof header->cursors / sizeof header->cursors[0]; i++)
        atomic_store(&header->cursors[i], 0);
    atomic_store(&header->lines_until_sweep, growth > LEAST_GROWTH ? growth : LEAST_GROWTH);
    atomic_store(&run->sweep->next_sweep, fm_now(segment) + FM_SECOND);
    enter(run, RESTING);
    atomic_store(&header->sweep_at, INT64_MAX);
    bool is_crowded = fm_is_crowded((uint32_t)live, fm_lines_for(segment, FM_FOR_EXTRAS));
    unsigned wanted = fm_load(&run->sweep->wanted) | (is_crowded ? FM_WANTED_FOR_CALLS | FM_WANTED_FOR_OWN : 0);
    if (wanted)
        fm_ask_for_room(segment, wanted);
}

static void free_the_doomed(struct run *run)
{
    const struct fm_segment *segment = run->segment;
    uint32_t live = fm_load(&run->sweep->live_lines);
    for (; has_pages_left(run) && run->work_left-- > 0; run->cursor++) {
        fm_atomic64 *used = &fm_used(segment)[run->cursor], *doomed = &fm_doomed(segment)[run->cursor];
        uint64_t lines = fm_load(doomed);
        if (lines) {
            atomic_store(doomed, 0);
            atomic_fetch_and(used, ~lines);
        }
        live += (uint32_t)__builtin_popcountll(fm_load(used));
    }
    atomic_store(&run->sweep->live_lines, live);
    if (!has_pages_left(run))
        rest(run);
}

/* False if another process is in the way. */
static bool step(struct run *run, enum phase phase)
{
    const struct fm_segment *segment = run->segment;
    struct fm_sweep *sweep = run->sweep;
    switch (phase) {
    case DOOM:
        doom(run);
        break;
    case SETTLE:
        return wait_for_visits(run, fm_load(&sweep->retiring) ? RETIRE : COLLECT);
    case RETIRE:
        if (walk(run, 1 << FM_CALLS | 1 << FM_OWN, fm_retire_idle))
            enter(run, FOLD);
        break;
    case FOLD:
        if (walk(run, 1 << FM_CALLS | 1 << FM_OWN, fm_fold_retired)) {
            atomic_store(&sweep->published, fm_load(&sweep->number) + 1);
            atomic_store(&sweep->retiring, 0);
            atomic_store(&sweep->idle_before, 0);
            enter(run, COLLECT);
        }
        break;
    case COLLECT:
        if (walk(run, ~0u, fm_collect)) {
            fm_spare_roots(segment);
            fm_add(&segment->header->fine_lines, fm_load(&sweep->fine_lines_off));
            fm_add(&segment->header->sweeps, 1);
            enter(run, DRAIN);
        }
        break;
    case DRAIN:
        return wait_for_visits(run, FREE);
    default:
        free_the_doomed(run);
    }
    return true;
}

static void note_waiting(const struct fm_segment *segment, struct fm_seat *seat, int64_t now)
{
    int64_t since = 0;
    seat->sweep_at = fm_coarse_now() + TRY_AGAIN_AFTER;
    if (!fm_cas(&segment->header->sweep.waiting_since, &since, now) && since < now - STALLED_AFTER)
        fm_note(segment, FM_TROUBLE_RETIRING_STALLED, 1);
}

/* True if this brought a sweep to its end. */
static bool take_steps(const struct fm_segment *segment, struct fm_seat *seat, int64_t work)
{
    struct fm_sweep *sweep = &segment->header->sweep;
    int64_t now = fm_now(segment);
    uint32_t last = fm_load(&sweep->sweeper);
    if (now < fm_load(&segment->header->sweep_at) || !fm_intact(segment))
        return false;
    if (fm_load(&sweep->least_sweeper) > FM_SWEEPER || (last && fm_owner_is_alive(segment, last)) ||
        !fm_cas(&sweep->sweeper, &last, fm_owner(seat))) {
        note_waiting(segment, seat, now);
        return false;
    }
    struct run run = {segment, sweep, work, fm_load(&sweep->cursor)};
    uint32_t phase = fm_load(&sweep->phase), first_phase = phase, first_cursor = run.cursor;
    if (last || phase >= PHASES || (phase == RESTING && now >= fm_load(&segment->header->sweep_at)))
        begin(&run, now);
    bool is_clear = true;
    while ((phase = fm_load(&sweep->phase)) != RESTING && run.work_left-- > 0 && (is_clear = step(&run, phase))) {}
    if (phase != first_phase || run.cursor != first_cursor || is_clear)
        atomic_store(&sweep->waiting_since, 0);
    if (!is_clear)
        note_waiting(segment, seat, now);
    atomic_store(&sweep->cursor, run.cursor);
    atomic_store(&sweep->sweeper, 0);
    return phase == RESTING;
}

void fm_sweep_a_little(const struct fm_segment *segment, struct fm_seat *seat)
{
    if (fm_coarse_now() >= seat->sweep_at)
        take_steps(segment, seat, A_LITTLE);
}

void fm_sweep_all(const struct fm_segment *segment, struct fm_seat *seat)
{
    /* After a quiet spell there may be much to gain. In a segment that stays full, no call is held up for long. */
    bool was_quiet = fm_load(&segment->header->sweep.next_sweep) < fm_now(segment) - QUIET_AFTER;
    int64_t work = was_quiet ? 8 * PER_RECORD * (int64_t)fm_lines(segment) : A_LOT;
    /* The one under way may have begun before room was wanted. */
    if (take_steps(segment, seat, work))
        take_steps(segment, seat, work);
}
