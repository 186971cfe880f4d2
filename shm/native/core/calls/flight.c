/* An abandoned call is first a word in a lane, and later part of its series' `killed`.
 *
 * Only the sweeper moves it, in three stores: the word says what `killed` is going to be; `killed`
 * becomes that; the word is cleared. A reader takes the larger of `killed` and what a word announces,
 * so it counts the call once at every stage, and also if one store falls between its two looks.
 * `moves` rises before each store, and so tells a reader that there may have been more than one.
 */
#include "core/calls/flight.h"

#include <stdlib.h>

/* A retry needs a lane to change hands, or a call to be moved, during one read. */
#define READ_TRIES 64

static bool keep(const struct fm_segment *segment, struct fm_flight *flight, uint64_t word)
{
    if (flight->count == flight->capacity) {
        size_t capacity = flight->capacity ? 2 * flight->capacity : 64;
        struct fm_unfinished *calls = realloc(flight->calls, capacity * sizeof *calls);
        if (!calls)
            return false;
        flight->calls = calls;
        flight->capacity = capacity;
    }
    struct fm_series *series = fm_series_at(segment, fm_series_in(word));
    if (series)
        flight->calls[flight->count++] =
            (struct fm_unfinished){word, fm_load(&series->record.tag), fm_load(&series->killed)};
    return true;
}

static enum fm_read read_lane(const struct fm_segment *segment, uint32_t number, struct fm_flight *flight)
{
    struct fm_lane *lane = fm_lane(segment, number);
    struct fm_lane_state *state = &flight->lanes[number];
    uint32_t sweeps = fm_load(&segment->header->sweeps);
    size_t first = flight->count;
    for (int tries = 1;; tries++) {
        uint64_t owner_count = fm_load(&lane->owner_count);
        bool alive = owner_count && (tries == READ_TRIES || fm_lane_is_alive(segment, number));
        *state = (struct fm_lane_state){alive, fm_load(&lane->pid), fm_load(&lane->complaints),
                                        fm_load(&lane->unlisted), fm_load(&lane->pid_namespace), first, 0};
        flight->count = first;
        struct fm_list_walk walk = fm_walk_list(segment, number);
        for (fm_atomic64 *at; (at = fm_next_word(segment, &walk));) {
            uint64_t word = fm_load(at);
            if (fm_doing(word) == FM_RUNNING && !alive)
                word = fm_list_word(FM_ABANDONED, 0, fm_series_in(word));
            enum fm_doing doing = fm_doing(word);
            if ((doing == FM_RUNNING || doing == FM_ABANDONED || doing == FM_MOVING) && !keep(segment, flight, word))
                return FM_READ_NO_MEMORY;
        }
        state->count = flight->count - first;
        bool steady = fm_was_steady(segment, &sweeps) && (alive || fm_load(&lane->owner_count) == owner_count);
        if (steady || tries == READ_TRIES)
            return walk.is_damaged || flight->count > segment->settings.size / 8 ? FM_READ_DAMAGE : FM_READ;
    }
}

enum fm_read fm_flight_read(const struct fm_segment *segment, struct fm_flight *flight)
{
    *flight = (struct fm_flight){.lane_count = fm_lanes_used(segment)};
    if (!(flight->lanes = calloc(flight->lane_count + 1, sizeof *flight->lanes)))
        return FM_READ_NO_MEMORY;
    for (int tries = 1;; tries++) {
        uint32_t moves = fm_load(&segment->header->sweep.moves);
        enum fm_read outcome = FM_READ;
        flight->count = 0;
        for (uint32_t lane = 0; lane < flight->lane_count && outcome == FM_READ; lane++)
            outcome = read_lane(segment, lane, flight);
        if (outcome != FM_READ || tries == READ_TRIES || fm_load(&segment->header->sweep.moves) == moves)
            return outcome;
    }
}

static int by_series(const void *left, const void *right)
{
    uint64_t a = ((const struct fm_unfinished *)left)->tag, b = ((const struct fm_unfinished *)right)->tag;
    return (a > b) - (a < b);
}

void fm_flight_sort(struct fm_flight *flight)
{
    if (flight->count)
        qsort(flight->calls, flight->count, sizeof *flight->calls, by_series);
}

void fm_flight_of(const struct fm_flight *flight, struct fm_series *series, uint64_t *in_flight, uint64_t *abandoned)
{
    uint64_t tag = fm_load(&series->record.tag), listed = 0, killed = 0;
    size_t low = 0, high = flight->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (flight->calls[middle].tag < tag)
            low = middle + 1;
        else
            high = middle;
    }
    bool has_dead = false;
    for (*in_flight = 0; low < flight->count && flight->calls[low].tag == tag; low++) {
        const struct fm_unfinished *call = &flight->calls[low];
        enum fm_doing doing = fm_doing(call->word);
        uint64_t announced = doing == FM_MOVING ? fm_detail(call->word) : call->killed;
        *in_flight += doing == FM_RUNNING;
        listed += doing == FM_ABANDONED;
        has_dead |= doing != FM_RUNNING;
        killed = announced > killed ? announced : killed;
    }
    *abandoned = fm_load(&series->dropped) + listed + (has_dead ? killed : fm_load(&series->killed));
}

void fm_flight_free(struct fm_flight *flight)
{
    free(flight->lanes);
    free(flight->calls);
}

void fm_finish_move(const struct fm_segment *segment)
{
    struct fm_sweep *sweep = &segment->header->sweep;
    uint32_t offset = fm_load(&sweep->moving);
    if (offset >= FM_HEADER_BYTES && offset % 8 == 0 && offset < segment->settings.size &&
        offset < fm_load(&segment->header->ready)) {
        fm_atomic64 *at = (fm_atomic64 *)(segment->base + offset);
        uint64_t word = fm_load(at);
        struct fm_series *series = fm_series_at(segment, fm_series_in(word));
        if (fm_doing(word) == FM_MOVING) {
            fm_add(&sweep->moves, 1);
            if (series)
                atomic_store(&series->killed, (uint32_t)fm_detail(word));
            fm_add(&sweep->moves, 1);
            atomic_store(at, 0);
        }
    }
    atomic_store(&sweep->moving, 0);
}

static void move(const struct fm_segment *segment, fm_atomic64 *at, struct fm_series *series)
{
    struct fm_sweep *sweep = &segment->header->sweep;
    atomic_store(&sweep->moving, fm_offset(segment, at));
    fm_add(&sweep->moves, 1);
    atomic_store(at, fm_list_word(FM_MOVING, series ? fm_load(&series->killed) + 1 : 0, fm_offset(segment, series)));
    fm_finish_move(segment);
}

static bool is_empty(const struct fm_segment *segment, uint32_t lane)
{
    struct fm_list_walk walk = fm_walk_list(segment, lane);
    for (fm_atomic64 *at; (at = fm_next_word(segment, &walk));)
        if (fm_load(at))
            return false;
    return true;
}

bool fm_settle_lane(const struct fm_segment *segment, uint32_t number, uint32_t stamp)
{
    struct fm_lane *lane = fm_lane(segment, number);
    bool has_unlisted = fm_load(&lane->unlisted);
    if (!has_unlisted && is_empty(segment, number))
        return true;
    uint64_t owner_count = fm_load(&lane->owner_count);
    uint32_t sweeps = fm_load(&segment->header->sweeps);
    bool alive = fm_lane_is_alive(segment, number), settled = !(alive && has_unlisted);
    struct fm_list_walk walk = fm_walk_list(segment, number);
    for (fm_atomic64 *at; (at = fm_next_word(segment, &walk));) {
        uint64_t word = fm_load(at);
        enum fm_doing doing = fm_doing(word);
        if (doing == FM_VISITING)
            settled &= !alive || (uint32_t)fm_detail(word) == sweeps;
        if (doing <= FM_VISITING || (doing == FM_FINISHING && !alive))
            continue;
        struct fm_series *series = fm_series_at(segment, fm_series_in(word));
        if (series)
            fm_series_touch(segment, series, stamp);
        /* A dead process's running call can change only to this, so it is no matter who comes first. */
        uint64_t abandoned = fm_list_word(FM_ABANDONED, 0, fm_series_in(word));
        if (doing == FM_RUNNING && !alive && fm_load(&lane->owner_count) == owner_count)
            fm_cas(at, &word, abandoned);
        if (fm_load(at) == abandoned)
            move(segment, at, series);
    }
    return settled;
}
