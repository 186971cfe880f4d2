/* A request counts while it runs, or a stuck worker would look idle. So a killed worker's request must count for
 * at least as long as any reader has seen it, and nobody knows when it died. Whoever notices the death ends it then.
 *
 * If that is long after its last sign of life, the app's total starts again from zero instead, by a new `busy_base`.
 * Prometheus understands that, whereas a leap would read as a burst of work.
 */
#include "core/calls/busy.h"

#define LONGEST_GUESS (60 * FM_SECOND / 1000)
#define MOST_ASKED 4 /* each takes a system call */
#define READ_TRIES 64

struct fm_busy fm_busy_read(const struct fm_segment *segment, uint32_t number)
{
    struct fm_lane *lane = fm_lane(segment, number);
    int64_t word, known;
    int tries = 0;
    do {
        word = fm_load(&lane->busy);
        known = fm_load(&lane->busy_until);
    } while (word != fm_load(&lane->busy) && ++tries < READ_TRIES);
    return (struct fm_busy){word >> 1, word & 1 ? known : 0};
}

/* Damage can put anything in a lane, so these sums may wrap. */
static uint64_t total_at(struct fm_busy busy, int64_t now)
{
    return (uint64_t)busy.total + (uint64_t)(busy.known_until ? now : 0);
}

static void end(const struct fm_segment *segment, uint32_t number, struct fm_busy busy, int64_t now)
{
    int64_t word = busy.total * 2 + 1;
    fm_cas(&fm_lane(segment, number)->busy, &word, (int64_t)(total_at(busy, now) * 2));
}

static void start_again(const struct fm_segment *segment, int64_t now)
{
    uint64_t sum = 0;
    for (uint32_t number = 0; number < fm_lanes_used(segment); number++)
        sum += total_at(fm_busy_read(segment, number), now);
    atomic_store(&segment->header->busy_base, (int64_t)sum);
    for (uint32_t number = 0; number < fm_lanes_used(segment); number++) {
        struct fm_busy busy = fm_busy_read(segment, number);
        if (busy.known_until && !fm_lane_is_alive(segment, number))
            end(segment, number, busy, now);
    }
}

static void settle(const struct fm_segment *segment, uint32_t number, struct fm_busy busy)
{
    int64_t now = fm_now(segment) / 1000;
    if (busy.known_until < now - LONGEST_GUESS)
        start_again(segment, now);
    end(segment, number, busy, now);
}

void fm_busy_take_over(const struct fm_segment *segment, uint32_t number)
{
    if (fm_load(&fm_lane(segment, number)->busy) & 1)
        settle(segment, number, fm_busy_read(segment, number));
}

void fm_busy_settle(const struct fm_segment *segment, uint32_t own_lane)
{
    uint32_t lanes = fm_lanes_used(segment), first = own_lane + (uint32_t)(fm_now(segment) / FM_HALF_SECOND);
    struct fm_busy busy;
    for (uint32_t step = 0, asked = 0; step < lanes && asked < MOST_ASKED; step++) {
        uint32_t number = (first + step) % lanes;
        if (number != own_lane && (busy = fm_busy_read(segment, number)).known_until) {
            if (fm_lane_is_alive(segment, number))
                asked++;
            else
                settle(segment, number, busy);
        }
    }
}
