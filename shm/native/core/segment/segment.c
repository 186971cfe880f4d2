/* A segment's geometry, its first bytes and its allocator. */
#include "core/segment/segment.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <string.h>
#include <sys/stat.h>

/* Memory is made real in steps of this size. It is a multiple of every page size. */
#define CHUNK (64 * 1024)

/* A series usually brings its key, and at worst a node and a resource with a short name. */
#define SERIES_COMPANIONS (3 * FM_LINE)

/* Room per series for everything else; lanes' blocks take 8 bytes per series and worker. */
#define SPARE_PER_SERIES 512
#define SPARE_AT_LEAST (1024 * 1024)

static bool in_range(const struct fm_settings *settings)
{
    if (settings->max_series < FM_MIN_SERIES || settings->max_series > FM_MAX_SERIES ||
        settings->max_workers < 1 || settings->max_workers > FM_MAX_WORKERS ||
        settings->bound_count > FM_MAX_BOUNDS)
        return false;
    double previous = 0;
    for (uint32_t i = 0; i < settings->bound_count; previous = settings->bounds[i++])
        if (!(settings->bounds[i] > previous && settings->bounds[i] <= 1e9))
            return false;
    return true;
}

static void lay_out(struct fm_segment *segment)
{
    const struct fm_settings *settings = &segment->settings;
    segment->lane_blocks = fm_round_up(settings->max_series, FM_BLOCK_SERIES) / FM_BLOCK_SERIES;
    segment->lane_bytes =
        fm_round_up(sizeof(struct fm_lane) + segment->lane_blocks * sizeof(uint32_t), FM_LINE);
    segment->stripe_bytes =
        fm_round_up(sizeof(struct fm_stripe) + (settings->bound_count + 1) * sizeof(uint64_t), FM_LINE);
    segment->series_bytes = (uint32_t)sizeof(struct fm_series) + FM_STRIPES * segment->stripe_bytes;
    segment->index_at = FM_HEADER_BYTES + (settings->max_workers + 1) * segment->lane_bytes;
    segment->arena_at = segment->index_at + settings->index_size * (uint32_t)sizeof(uint32_t);
    for (uint32_t i = 0; i < settings->bound_count; i++)
        segment->bounds[i] = llround(settings->bounds[i] * 1e9);
    segment->bounds[settings->bound_count] = INT64_MAX;
}

/* Enough for the records that fm_series_seed() writes. */
static uint32_t first_ready(const struct fm_segment *segment)
{
    return fm_round_up(segment->arena_at + 4 * segment->series_bytes, CHUNK);
}

uint32_t fm_plan(struct fm_settings *settings)
{
    if (!in_range(settings))
        return 0;
    settings->index_size = 16384;
    while (settings->index_size < 8 * settings->max_series)
        settings->index_size *= 2;
    struct fm_segment segment = {.settings = *settings};
    lay_out(&segment);
    size_t each = segment.series_bytes + SERIES_COMPANIONS + SPARE_PER_SERIES;
    settings->size = fm_round_up(segment.arena_at + settings->max_series * each + SPARE_AT_LEAST, CHUNK);
    return first_ready(&segment);
}

void fm_format(void *base, const struct fm_settings *settings, int64_t manual_now)
{
    struct fm_segment segment = {.base = base, .settings = *settings, .fd = -1};
    lay_out(&segment);
    struct fm_header *header = segment.header;
    header->preamble.magic = FM_MAGIC;
    header->preamble.layout = FM_LAYOUT;
    header->preamble.change_count = 1;
    header->manual_now = manual_now;
    memcpy(&header->settings, settings, sizeof *settings);
    header->top = segment.arena_at;
    header->ready = first_ready(&segment);
}

enum fm_verdict fm_open(struct fm_segment *segment, void *base, size_t length, int fd,
                        const char *path, int64_t time_shift)
{
    *segment = (struct fm_segment){.base = base, .fd = fd, .path = path};
    struct fm_header *header = segment->header;
    if (length < sizeof(struct fm_preamble) || fm_load(&header->preamble.magic) != FM_MAGIC)
        return FM_DAMAGED;
    if (header->preamble.layout != FM_LAYOUT)
        return FM_OTHER_LAYOUT;
    if (length < FM_HEADER_BYTES)
        return FM_DAMAGED;

    struct fm_settings *settings = memcpy(&segment->settings, &header->settings, sizeof *settings);
    uint32_t positions = settings->index_size;
    if (!in_range(settings) || settings->size != length || !positions || positions & (positions - 1) ||
        positions > 32 * FM_MAX_SERIES)
        return FM_DAMAGED;
    lay_out(segment);
    uint32_t ready = fm_load(&header->ready);
    if (ready < segment->arena_at || ready > length)
        return FM_DAMAGED;
    segment->clock_offset = (int64_t)((uint64_t)settings->clock_offset - (uint64_t)time_shift);

    if (fd >= 0) {
        struct stat file;
        /* Reading a hole allocates it, so a sparse file could make its reader fill /dev/shm. */
        if (fstat(fd, &file) || (uint64_t)file.st_blocks * 512 < ready)
            return FM_DAMAGED;
        segment->device = file.st_dev;
        segment->inode = file.st_ino;
    }
    return FM_SOUND;
}

bool fm_intact(const struct fm_segment *segment)
{
    return fm_load(&segment->header->preamble.magic) == FM_MAGIC &&
           segment->header->preamble.layout == FM_LAYOUT &&
           !memcmp(&segment->header->settings, &segment->settings, sizeof segment->settings);
}

void fm_condemn(const struct fm_segment *segment)
{
    atomic_store(&segment->header->preamble.magic, 0);
}

static bool describes(const struct stat *file, const struct fm_segment *segment)
{
    return file->st_dev == segment->device && file->st_ino == segment->inode;
}

bool fm_is_file(const struct fm_segment *segment, int fd)
{
    struct stat file;
    return !fstat(fd, &file) && describes(&file, segment);
}

bool fm_is_named(const struct fm_segment *segment)
{
    struct stat file;
    return !lstat(segment->path, &file) && describes(&file, segment) &&
           file.st_size == segment->settings.size;
}

bool fm_is_current(const struct fm_segment *segment)
{
    return segment->fd >= 0 && fm_is_named(segment) && fm_is_file(segment, segment->fd) && fm_intact(segment);
}

static bool make_ready(const struct fm_segment *segment, uint32_t end)
{
    uint32_t ready = fm_load(&segment->header->ready);
    if (end <= ready)
        return true;
    uint32_t wanted = fm_round_up(end, CHUNK);
    if (wanted < end || wanted > segment->settings.size)
        return false;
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

uint32_t fm_allocate(const struct fm_segment *segment, uint32_t size)
{
    size = fm_round_up(size, FM_LINE);
    uint32_t top = fm_load(&segment->header->top);
    /* A failed swap means that another process got memory, which cannot go on for ever. */
    do {
        if (top < segment->arena_at || top % FM_LINE || (uint64_t)top + size > segment->settings.size ||
            !make_ready(segment, top + size))
            return 0;
    } while (!fm_cas(&segment->header->top, &top, top + size));
    return top;
}

void *fm_at(const struct fm_segment *segment, uint32_t offset, size_t size)
{
    uint64_t end = (uint64_t)offset + size;
    if (offset < segment->arena_at || offset % FM_LINE || end > segment->settings.size ||
        end > fm_load(&segment->header->ready))
        return NULL;
    return segment->base + offset;
}
