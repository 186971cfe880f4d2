/* The core's protocols in threads on one mapping, for ThreadSanitizer. Each thread has a lane, as a process would.
 *
 * Names change with a manual clock that runs fast, so records are made, retired, freed and made again all the time.
 * Readers visit here, unlike the collector, so that they must not race either.
 */
#include "core/calls/busy.h"
#include "core/calls/exemplars.h"
#include "core/calls/flight.h"
#include "core/calls/ring.h"
#include "core/limits/documents.h"
#include "core/limits/gates.h"
#include "core/limits/permits.h"
#include "core/limits/quotas.h"
#include "core/limits/states.h"
#include "core/samples/gauges.h"
#include "core/samples/samples.h"
#include "core/sweep/sweep.h"

#include <assert.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define WORKERS 4
#define LEAST_SWEEPS 40
#define MOST_ROUNDS 1000000

static struct fm_segment shared, *const segment = &shared;

struct worker {
    pthread_t thread;
    struct fm_seat seat;
    unsigned seed;
    char name[16];
};

/* One of a few that all workers use during this second. */
static struct fm_text some_name(struct worker *self)
{
    int length = sprintf(self->name, "%d", (int)(fm_now(segment) / FM_SECOND % 100000 * 4 + rand_r(&self->seed) % 4));
    return (struct fm_text){self->name, (size_t)length};
}

static uint32_t stamp(void) { return fm_stamp(segment, fm_now(segment), 0); }

static void call(struct worker *self)
{
    fm_atomic64 *word = fm_visit(segment, &self->seat);
    struct fm_names names = {FM_TEXT("web"), FM_TEXT("orders"), some_name(self), FM_TEXT("GET"), FM_TEXT("")};
    bool overflowed;
    struct fm_series *series = fm_series_for(segment, &names, stamp(), &overflowed);
    assert(series);
    fm_ring_advance(segment, series, fm_now(segment));
    struct fm_stripe *stripe = fm_stripe_for(segment, series, self->seat.lane, true);
    fm_add(&stripe->passed, 1);
    fm_now_doing(word, FM_RUNNING, 0, fm_offset(segment, series));
    fm_busy_note(fm_lane(segment, self->seat.lane), true, fm_now(segment));
    sched_yield();

    fm_atomic64 *visit = fm_visit(segment, &self->seat);
    struct fm_count *count = fm_count_for(segment, series, stripe, some_name(self), true);
    uint32_t key = fm_fine_key(0, fm_fine_number(1 + rand_r(&self->seed) % 50));
    fm_atomic64 *bucket = fm_fine_word(segment, fm_fine_of(stripe), key, FM_MAY_GROW);
    fm_exemplar_write(segment, series, 0, &(struct fm_traced_call){.elapsed = key});
    fm_leave(segment, &self->seat, visit);
    fm_add(&count->calls, 1);
    fm_now_doing(word, FM_FINISHING, 0, fm_offset(segment, series));
    fm_add(bucket ? bucket : stripe->buckets, 1);
    fm_leave(segment, &self->seat, word);
    fm_busy_note(fm_lane(segment, self->seat.lane), false, fm_now(segment));
}

static void meet_limits(struct worker *self)
{
    int64_t now = fm_now(segment);
    struct fm_text name = some_name(self);
    struct fm_state *gate = fm_state_for(segment, (struct fm_state_name){1, 1, name}, 0, stamp(), false);
    struct fm_state *pool = fm_state_for(segment, (struct fm_state_name){2, 2, name}, FM_IS_POOL, stamp(), false);
    assert(gate && pool);
    uint64_t before;
    fm_gate_take(segment, (struct fm_gate){gate}, &now, 1, 3, &before);
    struct fm_claim claim;
    if (fm_permit_take(segment, pool, fm_owner(&self->seat), WORKERS - 2, &claim)) {
        sched_yield();
        fm_release(claim);
    }
    struct fm_quota quota = {&(struct fm_limit){1, 3, 1}, 1, FM_REACH_FLEET, fm_hash(name, 0)};
    fm_quota_take(segment, &quota, 1, now, &(struct fm_balance){0});
}

static void set_metrics(struct worker *self)
{
    struct fm_family *family = fm_family_for(segment, FM_TEXT("queue"), stamp());
    assert(family);
    struct fm_text labels = some_name(self), text;
    struct fm_sample *sample = fm_sample_for(segment, family, (struct fm_sample_shape){labels, 1}, stamp(), false);
    if (!sample)
        return;
    fm_cell_add(sample->cell, 1);
    struct fm_source lane = {FM_FROM_HERE, self->seat.lane}, exemplar = {FM_FROM_HERE, FM_FIRST_EXEMPLAR};
    struct fm_sample *part = fm_part_for(segment, family, sample, lane, FM_GAUGE_LANE_CELLS, false);
    if (part)
        fm_gauge_show(FM_SHARING_EACH_SUM, part, 1);
    if ((part = fm_part_for(segment, family, sample, exemplar, 0, false))) {
        assert(!fm_text_of_part(segment, part, &text) || fm_same_text(text, labels));
        fm_put_text(segment, part, FM_FIRST_EXEMPLAR, labels);
    }
    if (rand_r(&self->seed) % 8 == 0)
        fm_sample_remove(segment, family, labels);
}

static void load_rules(struct worker *self)
{
    static const char rules[4096];
    struct fm_text bytes = {rules, (size_t)rand_r(&self->seed) % sizeof rules};
    fm_document_write(segment, 0, fm_load(&segment->header->documents[0].number), bytes, NULL);
}

static void read_calls(void)
{
    struct fm_listing listing;
    assert(fm_list(segment, FM_CALLS, 0, &listing) == FM_READ);
    for (size_t i = 0; i < listing.count; i++) {
        bool is_there = fm_listed_record(segment, &listing.records[i], NULL);
        struct fm_series *series = is_there ? fm_series_at(segment, listing.records[i].offset) : NULL;
        struct fm_totals totals;
        if (series) {
            assert(fm_totals_read(segment, series, &totals, NULL));
            fm_ring_window(segment, series, fm_now(segment), false, 2);
            fm_exemplar_read(segment, series, 0, &(struct fm_traced_call){0});
        }
    }
    free(listing.records);
    struct fm_flight flight;
    assert(fm_flight_read(segment, &flight) == FM_READ);
    fm_flight_free(&flight);
}

static void *work(void *argument)
{
    struct worker *self = argument;
    for (int round = 0; fm_load(&segment->header->sweeps) < 2 * LEAST_SWEEPS; round++) {
        assert(round < MOST_ROUNDS && fm_intact(segment));
        fm_sweep_if_due(segment, &self->seat, fm_now(segment));
        call(self);
        fm_atomic64 *visit = fm_visit(segment, &self->seat);
        meet_limits(self);
        set_metrics(self);
        if (round % 32 == 0) {
            read_calls();
            load_rules(self);
        }
        fm_leave(segment, &self->seat, visit);
        fm_add(&segment->header->manual_now, 20 * FM_MILLISECOND);
    }
    return NULL;
}

static void make_segment(char *path)
{
    struct fm_settings settings = {.max_series = 64, .max_workers = WORKERS, .manual_clock = true, .max_keys = 64};
    int fd = mkstemp(path);
    assert(fd >= 0 && fm_plan(&settings) && !posix_fallocate(fd, 0, settings.size));
    void *base = mmap(NULL, settings.size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    assert(base != MAP_FAILED);
    fm_format(base, &settings, 1000000 * FM_SECOND);
    assert(fm_open(segment, base, settings.size, fd, path, 0) == FM_SOUND && fm_series_seed(segment));
    atomic_store(&segment->header->retire_after, 2);
}

/* The argument is a template for mkstemp(). */
int main(int count, char **arguments)
{
    assert(count == 2);
    make_segment(arguments[1]);
    struct worker workers[WORKERS];
    for (unsigned i = 0; i < WORKERS; i++) {
        workers[i].seed = i;
        assert(fm_join(segment, &workers[i].seat, 2) == FM_JOINED);
    }
    for (unsigned i = 0; i < WORKERS; i++)
        assert(!pthread_create(&workers[i].thread, NULL, work, &workers[i]));
    for (unsigned i = 0; i < WORKERS; i++)
        pthread_join(workers[i].thread, NULL);
    assert(fm_load(&segment->header->sweep.published));
    printf("%d sweeps, %llu records made\n", LEAST_SWEEPS, (unsigned long long)fm_load(&segment->header->tags));
}
