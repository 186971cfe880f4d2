/* Which processes are alive, told by locks that the kernel drops when they die.
 *
 * Taking a lane goes: lock CLAIM; turn the last owner's calls in flight into
 * abandoned ones; lock ALIVE; raise the owner count; begin calls. A reader that finds
 * ALIVE free reads calls in flight as abandoned, which is what the next owner will
 * make of them, so the count never falls. It reads again if the owner count moved.
 */
#include "core/segment/lanes.h"

#include <fcntl.h>
#include <unistd.h>

/* A retry needs the lane to change hands during one read of it. */
#define READ_TRIES 16

#define OWNER_LANE_BITS 13
#define OWNER_LANE_MASK ((1u << OWNER_LANE_BITS) - 1)
_Static_assert(FM_MAX_WORKERS + 1 < OWNER_LANE_MASK, "an owner names its lane");

static struct fm_lane *lane_at(const struct fm_segment *segment, uint32_t lane)
{
    return (struct fm_lane *)(segment->base + FM_HEADER_BYTES + (size_t)lane * segment->lane_bytes);
}

static fm_atomic64 *block_at(const struct fm_segment *segment, uint32_t offset)
{
    return fm_at(segment, offset, FM_BLOCK_SERIES * sizeof(uint64_t));
}

static void reap(const struct fm_segment *segment, struct fm_lane *lane)
{
    for (uint32_t block = 0; block < segment->lane_blocks; block++) {
        fm_atomic64 *words = block_at(segment, fm_load(&lane->blocks[block]));
        for (unsigned i = 0; words && i < FM_BLOCK_SERIES; i++) {
            uint64_t in_flight = (uint32_t)fm_load(&words[i]);
            if (in_flight)
                fm_add(&words[i], in_flight * (FM_ONE_ABANDONED - 1));
        }
    }
}

fm_atomic64 *fm_lane_list(const struct fm_segment *segment, uint32_t lane)
{
    if (lane >= segment->settings.max_workers)
        return NULL;
    return fm_at(segment, fm_load(&lane_at(segment, lane)->list), FM_LISTED_CALLS * sizeof(uint64_t));
}

/* Only the lane's owner writes to its list, and readers look at it only once ALIVE is held. */
static void empty_list(const struct fm_segment *segment, uint32_t lane)
{
    fm_atomic64 *list = fm_lane_list(segment, lane);
    for (unsigned i = 0; list && i < FM_LISTED_CALLS; i++)
        atomic_store_explicit(&list[i], 0, memory_order_relaxed);
    if (!list && lane < segment->settings.max_workers)
        atomic_store(&lane_at(segment, lane)->list, fm_allocate(segment, FM_LISTED_CALLS * sizeof(uint64_t)));
}

static uint32_t take_lane(const struct fm_segment *segment, struct fm_locker locker, uint64_t *owner_count)
{
    uint32_t shared = segment->settings.max_workers, number = 0;
    while (number <= shared && !fm_lock_byte(locker, F_WRLCK, FM_LOCK_CLAIM(number)))
        number++;
    if (number <= shared)
        reap(segment, lane_at(segment, number));
    if (number >= shared && !fm_lock_byte(locker, F_RDLCK, FM_LOCK_CLAIM(number = shared)))
        return FM_NO_LANE;

    struct fm_lane *lane = lane_at(segment, number);
    empty_list(segment, number);
    atomic_store(&lane->pid_namespace, fm_pid_namespace());
    atomic_store(&lane->pid, (uint32_t)getpid());
    if (!fm_lock_byte(locker, F_RDLCK, FM_LOCK_ALIVE(number)))
        return FM_NO_LANE;
    *owner_count = fm_add(&lane->owner_count, 1) + 1;
    return number;
}

bool fm_join(const struct fm_segment *segment, struct fm_seat *seat)
{
    *seat = (struct fm_seat){.lane = FM_NO_LANE};
    if (segment->fd < 0) {
        *seat = (struct fm_seat){.lane = 0, .owner_count = 1};
        atomic_store(&lane_at(segment, 0)->owner_count, 1);
        return true;
    }
    struct fm_locker locker;
    if (!fm_hold_begin(segment, &seat->hold, &locker))
        return fm_is_named(segment); /* out of descriptors: count without a lane for now */
    /* Once PRESENT is held no worker can discard the file, but one may just have. */
    bool joined = fm_lock_byte(locker, F_RDLCK, FM_LOCK_PRESENT) && fm_is_named(segment);
    if (joined)
        seat->lane = take_lane(segment, locker, &seat->owner_count);
    fm_hold_seal(locker);
    if (!joined)
        fm_hold_end(segment, &seat->hold);
    return joined;
}

fm_atomic64 *fm_flight_word(const struct fm_segment *segment, const struct fm_seat *seat,
                            uint32_t ordinal)
{
    if (seat->lane == FM_NO_LANE || ordinal >= segment->settings.max_series)
        return NULL;
    fm_atomic32 *position = &lane_at(segment, seat->lane)->blocks[ordinal / FM_BLOCK_SERIES];
    uint32_t offset = fm_load(position);
    if (!offset) {
        uint32_t fresh = fm_allocate(segment, FM_BLOCK_SERIES * sizeof(uint64_t));
        if (fm_cas(position, &offset, fresh))
            offset = fresh;
    }
    fm_atomic64 *words = block_at(segment, offset);
    return words ? &words[ordinal % FM_BLOCK_SERIES] : NULL;
}

bool fm_lane_is_sound(const struct fm_segment *segment, uint32_t number)
{
    for (uint32_t block = 0; block < segment->lane_blocks; block++) {
        uint32_t offset = fm_load(&lane_at(segment, number)->blocks[block]);
        if (offset && !block_at(segment, offset))
            return false;
    }
    return true;
}

/* Copies the blocks up to the lane's last one, and returns how many words that is, or -1. */
static int64_t copy_words(const struct fm_segment *segment, struct fm_lane *lane, uint64_t *copy)
{
    uint32_t blocks = segment->lane_blocks;
    while (blocks && !fm_load(&lane->blocks[blocks - 1]))
        blocks--;
    for (uint32_t block = 0; block < blocks; block++) {
        uint32_t offset = fm_load(&lane->blocks[block]);
        fm_atomic64 *words = block_at(segment, offset);
        if (offset && !words)
            return -1;
        for (unsigned i = 0; i < FM_BLOCK_SERIES; i++)
            *copy++ = words ? fm_load(&words[i]) : 0;
    }
    return (int64_t)blocks * FM_BLOCK_SERIES;
}

bool fm_lane_read(const struct fm_segment *segment, uint32_t number, struct fm_lane_state *state,
                  uint64_t *in_flight, uint64_t *abandoned, uint64_t *scratch)
{
    struct fm_lane *lane = lane_at(segment, number);
    int64_t words = 0;
    *state = (struct fm_lane_state){0};
    for (int tries = 1;; tries++) {
        uint64_t owner_count = fm_load(&lane->owner_count);
        if (!owner_count)
            return true;
        state->alive = tries == READ_TRIES || fm_lane_is_alive(segment, number);
        state->pid = fm_load(&lane->pid);
        state->pid_namespace = fm_load(&lane->pid_namespace);
        if ((words = copy_words(segment, lane, scratch)) < 0)
            return false;
        if (state->alive || fm_load(&lane->owner_count) == owner_count)
            break;
    }
    /* The shared lane can come alive again unreaped, so there only a reaper makes calls abandoned. */
    uint64_t *unfinished = state->alive ? in_flight : number < segment->settings.max_workers ? abandoned : NULL;
    for (int64_t i = 0; i < words; i++) {
        if (unfinished)
            unfinished[i] += (uint32_t)scratch[i];
        abandoned[i] += scratch[i] >> 32;
        state->in_flight += (uint32_t)scratch[i];
    }
    return true;
}

uint32_t fm_owner(const struct fm_seat *seat)
{
    return (uint32_t)(seat->owner_count << OWNER_LANE_BITS) | ((seat->lane + 1) & OWNER_LANE_MASK);
}

bool fm_lane_is_alive(const struct fm_segment *segment, uint32_t lane)
{
    /* If the app has reused the descriptor, the answer is about some other file. */
    return segment->fd < 0 || fm_lock_on(segment->fd, FM_LOCK_ALIVE(lane)) != F_UNLCK ||
           !fm_is_file(segment, segment->fd);
}

bool fm_owner_is_alive(const struct fm_segment *segment, uint32_t owner)
{
    uint32_t lane = (owner & OWNER_LANE_MASK) - 1, shared = segment->settings.max_workers;
    if (lane > shared)
        return false; /* it had no lane, so nothing could ever show that it died */
    struct fm_seat present = {.lane = lane, .owner_count = fm_load(&lane_at(segment, lane)->owner_count)};
    return (lane == shared || fm_owner(&present) == owner) && fm_lane_is_alive(segment, lane);
}

uint64_t fm_series_in_flight(const struct fm_segment *segment, uint32_t ordinal)
{
    uint64_t sum = 0;
    for (uint32_t lane = 0; lane <= segment->settings.max_workers && ordinal < segment->settings.max_series; lane++) {
        fm_atomic64 *words = block_at(segment, fm_load(&lane_at(segment, lane)->blocks[ordinal / FM_BLOCK_SERIES]));
        uint32_t in_flight = words ? (uint32_t)fm_load(&words[ordinal % FM_BLOCK_SERIES]) : 0;
        if (in_flight && fm_lane_is_alive(segment, lane))
            sum += in_flight;
    }
    return sum;
}
