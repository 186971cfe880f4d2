/* Which processes are alive, told by locks that the kernel drops when they die.
 *
 * Taking a lane goes: lock CLAIM; mark the last owner's running calls as abandoned; lock ALIVE;
 * raise the owner count; begin calls. A reader that finds ALIVE free reads running calls as
 * abandoned, which is what the next owner will make of them, so the count never falls. It reads
 * again if the owner count moved.
 *
 * Only the owner writes to a free word of the list, and only the sweeper frees an abandoned one.
 */
#include "core/segment/lanes.h"
#include "core/segment/memory.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#define OWNER_LANE_BITS 13
#define OWNER_LANE_MASK ((1u << OWNER_LANE_BITS) - 1)
_Static_assert(FM_MAX_WORKERS + FM_SPARE_LANES < OWNER_LANE_MASK, "an owner names its lane");

#define WORDS_IN(type) (sizeof ((type *)0)->words / sizeof(uint64_t))
#define GROW_AGAIN_AFTER (100 * FM_MILLISECOND)

uint32_t fm_lanes_used(const struct fm_segment *segment)
{
    uint32_t used = fm_load(&segment->header->lanes_used);
    return used < segment->lanes ? used : segment->lanes;
}

struct fm_list_walk fm_walk_list(const struct fm_segment *segment, uint32_t number)
{
    struct fm_lane *lane = fm_lane(segment, number);
    return (struct fm_list_walk){lane->words, lane->words + WORDS_IN(struct fm_lane), &lane->more, 0, false};
}

bool fm_next_block(const struct fm_segment *segment, struct fm_list_walk *walk)
{
    uint32_t offset = fm_load(walk->link);
    struct fm_lane_block *block = fm_at(segment, offset, sizeof *block);
    if (!block || ++walk->blocks > segment->settings.size / sizeof *block) {
        walk->is_damaged = offset;
        return false;
    }
    walk->word = block->words;
    walk->end = block->words + WORDS_IN(struct fm_lane_block);
    walk->link = &block->more;
    return true;
}

/* Add the free ones of some words to the seat's stack, the first on top. */
static bool take_words(struct fm_seat *seat, fm_atomic64 *first, fm_atomic64 *end)
{
    fm_atomic64 **stack = realloc(seat->free, (seat->word_count + (size_t)(end - first)) * sizeof *stack);
    if (!stack)
        return false;
    seat->free = stack;
    seat->word_count += (uint32_t)(end - first);
    while (end-- > first)
        if (!fm_load(end))
            stack[seat->free_count++] = end;
    return true;
}

fm_atomic64 *fm_visit_slowly(const struct fm_segment *segment, struct fm_seat *seat)
{
    fm_add(&fm_lane(segment, seat->lane)->unlisted, 1);
    seat->sweeps = fm_load(&segment->header->sweeps);
    if (fm_coarse_now() < seat->grow_at)
        return NULL;
    enum fm_need need = seat->word_count < 128 ? FM_FOR_LIMITS : FM_FOR_TOTALS;
    uint32_t offset = fm_allocate(segment, sizeof(struct fm_lane_block), need);
    struct fm_lane_block *block = fm_at(segment, offset, sizeof *block);
    if (!block || !take_words(seat, block->words, block->words + WORDS_IN(struct fm_lane_block)) || !seat->free_count) {
        seat->grow_at = fm_coarse_now() + GROW_AGAIN_AFTER;
        return NULL;
    }
    atomic_store(seat->last_link, offset);
    seat->last_link = &block->more;
    fm_leave(segment, seat, NULL);
    return fm_visit(segment, seat);
}

/* Clear what the last owner was doing, and cut off the blocks that it leaves empty. */
static void reap(const struct fm_segment *segment, uint32_t lane)
{
    struct fm_list_walk walk = fm_walk_list(segment, lane);
    fm_atomic32 *last_needed = walk.link;
    for (fm_atomic64 *word; (word = fm_next_word(segment, &walk));) {
        uint64_t seen = fm_load(word);
        enum fm_doing doing = fm_doing(seen);
        if (doing == FM_RUNNING)
            fm_cas(word, &seen, fm_list_word(FM_ABANDONED, 0, fm_series_in(seen)));
        if (doing == FM_RUNNING || doing == FM_ABANDONED || doing == FM_MOVING) {
            last_needed = walk.link;
            fm_ask_for_sweep(segment);
        } else if (seen) {
            atomic_store(word, 0);
        }
    }
    atomic_store(last_needed, 0);
}

static bool sit_down(const struct fm_segment *segment, struct fm_seat *seat, uint32_t number)
{
    uint32_t used = fm_load(&segment->header->lanes_used);
    while (used <= number && !fm_cas(&segment->header->lanes_used, &used, number + 1)) {}
    reap(segment, number);
    struct fm_lane *lane = fm_lane(segment, number);
    atomic_store(&lane->unlisted, 0);
    atomic_store(&lane->complaints, 0);
    atomic_store(&lane->pid_namespace, fm_pid_namespace());
    atomic_store(&lane->pid, (uint32_t)getpid());
    atomic_store(&lane->deployment, seat->deployment);

    struct fm_list_walk walk = fm_walk_list(segment, seat->lane = number);
    do {
        if (!take_words(seat, walk.word, walk.end))
            return false;
        seat->last_link = walk.link;
    } while (fm_next_block(segment, &walk));
    return true;
}

static bool claim(struct fm_locker locker, uint32_t lane)
{
    /* A POSIX lock would not keep this process out of a lane that it already has. */
    return !(locker.by_process && fm_lock_on(locker.fd, FM_LOCK_CLAIM(lane)) != F_UNLCK) &&
           fm_lock_byte(locker, F_WRLCK, FM_LOCK_CLAIM(lane));
}

static enum fm_joined take_lane(const struct fm_segment *segment, struct fm_seat *seat)
{
    struct fm_locker locker;
    if (!fm_hold_begin(segment, &seat->hold, &locker))
        return fm_is_named(segment) ? FM_NO_LANE : FM_SEGMENT_GONE;
    /* Once PRESENT is held no worker can discard the file, but one may just have. */
    enum fm_joined outcome = FM_SEGMENT_GONE;
    if (fm_lock_byte(locker, F_RDLCK, FM_LOCK_PRESENT) && fm_is_named(segment)) {
        uint32_t lane = 0;
        while (lane < segment->lanes && !claim(locker, lane))
            lane++;
        bool seated = lane < segment->lanes && sit_down(segment, seat, lane) &&
                      fm_lock_byte(locker, F_RDLCK, FM_LOCK_ALIVE(lane));
        outcome = seated ? FM_JOINED : FM_NO_LANE;
    }
    fm_hold_seal(locker);
    return outcome;
}

enum fm_joined fm_join(const struct fm_segment *segment, struct fm_seat *seat, uint64_t deployment)
{
    *seat = (struct fm_seat){.deployment = deployment};
    enum fm_joined outcome = segment->fd >= 0 ? take_lane(segment, seat)
                             : sit_down(segment, seat, fm_lanes_used(segment) % segment->lanes) ? FM_JOINED
                                                                                                : FM_NO_LANE;
    if (outcome == FM_JOINED)
        seat->owner_count = fm_add(&fm_lane(segment, seat->lane)->owner_count, 1) + 1;
    else
        fm_quit(segment, seat, true);
    return outcome;
}

void fm_quit(const struct fm_segment *segment, struct fm_seat *seat, bool is_own)
{
    if (is_own)
        fm_hold_end(segment, &seat->hold);
    free(seat->free);
    *seat = (struct fm_seat){0};
}

bool fm_is_seated(const struct fm_segment *segment, const struct fm_seat *seat)
{
    return seat->hold.pin || fm_owner_is_alive(segment, fm_owner(seat));
}

uint32_t fm_owner(const struct fm_seat *seat)
{
    return (uint32_t)(seat->owner_count << OWNER_LANE_BITS) | (seat->lane + 1);
}

uint32_t fm_lane_of(uint32_t owner) { return (owner & OWNER_LANE_MASK) - 1; }

bool fm_lane_is_alive(const struct fm_segment *segment, uint32_t lane)
{
    /* If the app has reused the descriptor, the answer is about some other file. */
    return segment->fd < 0 || fm_lock_on(segment->fd, FM_LOCK_ALIVE(lane)) != F_UNLCK ||
           !fm_is_file(segment, segment->fd);
}

bool fm_owner_is_alive(const struct fm_segment *segment, uint32_t owner)
{
    struct fm_seat present = {.lane = fm_lane_of(owner)};
    if (present.lane >= segment->lanes)
        return false;
    present.owner_count = fm_load(&fm_lane(segment, present.lane)->owner_count);
    return fm_owner(&present) == owner && fm_lane_is_alive(segment, present.lane);
}
