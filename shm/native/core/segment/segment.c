/* A segment's geometry and its first bytes. */
#include "core/segment/segment.h"

#include <math.h>
#include <sys/stat.h>

#define MEBIBYTE (1024 * 1024)

/* What Docker's 64 MiB of /dev/shm can spare. More bounds than these make it larger. */
#define COMPACT_SIZE (62 * MEBIBYTE)
#define COMPACT_BOUNDS 14

/* Beside a series' own bytes: its rings while it is busy, its fine buckets, its key, the records above it, and a share
 * of the rest. */
#define ROOM_PER_SERIES 6656
#define ROOM_AT_LEAST (4 * MEBIBYTE)

/* A budget, its share of the tables, and room for those that have expired since the last sweep. */
#define ROOM_PER_KEY 224

#define LARGEST_SIZE (4095u * MEBIBYTE) /* offsets have 32 bits */

#define DEFAULT_RETIRE_AFTER 3600

static bool in_range(const struct fm_settings *settings)
{
    if (settings->max_series < FM_MIN_SERIES || settings->max_series > FM_MAX_SERIES ||
        settings->max_workers < 1 || settings->max_workers > FM_MAX_WORKERS ||
        settings->bound_count > FM_MAX_BOUNDS || settings->max_keys > FM_MAX_KEYS)
        return false;
    double previous = 0;
    for (uint32_t i = 0; i < settings->bound_count; previous = settings->bounds[i++])
        if (!(settings->bounds[i] > previous && settings->bounds[i] <= 1e9))
            return false;
    return true;
}

/* They take room that was meant for series, so a small segment has fewer. */
static uint32_t keys_by_default(uint32_t size)
{
    uint32_t keys = 1000 + (size > ROOM_AT_LEAST ? size - ROOM_AT_LEAST : 0) / (ROOM_PER_KEY / 4 * 5);
    return keys < FM_DEFAULT_KEYS ? keys : FM_DEFAULT_KEYS;
}

static void lay_out(struct fm_segment *segment)
{
    const struct fm_settings *settings = &segment->settings;
    uint32_t stripe = (uint32_t)sizeof(struct fm_stripe) + (settings->bound_count + 1) * (uint32_t)sizeof(uint64_t);
    uint32_t bitmap = fm_round_up(fm_lines(segment) / 8, FM_LINE);
    segment->lanes = settings->max_workers + FM_SPARE_LANES;
    segment->stripe_bytes = fm_round_up(stripe, FM_LINE);
    segment->series_bytes = (uint32_t)sizeof(struct fm_series) + stripe;
    segment->used_at = FM_HEADER_BYTES + segment->lanes * (uint32_t)sizeof(struct fm_lane);
    segment->doomed_at = segment->used_at + bitmap;
    segment->arena_at = fm_round_up(segment->doomed_at + bitmap, FM_PAGE);
    uint64_t secret = (uint64_t)settings->clock_offset * UINT64_C(0x9e3779b97f4a7c15);
    segment->scatter = ((secret ^ secret >> 32) + 1) * UINT64_C(0x9e3779b97f4a7c15) | 1;
    segment->max_keys = settings->max_keys ? (uint32_t)settings->max_keys : keys_by_default(settings->size);
    for (segment->key_heads = 1024; segment->key_heads < segment->max_keys / 2;)
        segment->key_heads *= 2;
    for (uint32_t i = 0; i < settings->bound_count; i++)
        segment->bounds[i] = llround(settings->bounds[i] * 1e9);
    segment->bounds[settings->bound_count] = INT64_MAX;
}

/* Enough for the tables and records that fm_series_seed() makes. */
static uint32_t first_ready(const struct fm_segment *segment)
{
    size_t tables = 2 * (size_t)segment->settings.heads * sizeof(uint32_t);
    return fm_round_up(segment->arena_at + tables + 4 * FM_PAGE + FM_SLACK, FM_CHUNK);
}

uint32_t fm_plan(struct fm_settings *settings)
{
    if (!in_range(settings))
        return 0;
    for (settings->heads = 1024; settings->heads < settings->max_series / 4;)
        settings->heads *= 2;
    struct fm_segment segment = {.settings = *settings};
    lay_out(&segment);
    size_t more_bounds = settings->bound_count > COMPACT_BOUNDS ? settings->bound_count - COMPACT_BOUNDS : 0;
    size_t size = settings->compact ? COMPACT_SIZE + settings->max_series * more_bounds * sizeof(uint64_t)
                                    : segment.used_at + ROOM_AT_LEAST +
                                          settings->max_series * (size_t)(segment.series_bytes + ROOM_PER_SERIES);
    size += settings->max_keys * ROOM_PER_KEY;
    size = size < LARGEST_SIZE ? size : LARGEST_SIZE;
    segment.settings.size = settings->size = fm_round_up(size, FM_CHUNK);
    lay_out(&segment);
    return first_ready(&segment);
}

void fm_format(void *base, const struct fm_settings *settings, int64_t now)
{
    struct fm_segment segment = {.base = base, .settings = *settings, .fd = -1};
    lay_out(&segment);
    struct fm_header *header = segment.header;
    header->preamble.magic = FM_MAGIC;
    header->preamble.layout = FM_LAYOUT;
    header->preamble.change_count = 1;
    header->manual_now = now;
    header->sweep_at = INT64_MAX;
    header->retire_after = DEFAULT_RETIRE_AFTER;
    header->lines_until_sweep = MEBIBYTE / FM_LINE;
    memcpy(&header->settings, settings, sizeof *settings);
    header->settings.born = now / FM_SECOND;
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
    uint32_t heads = settings->heads;
    if (!in_range(settings) || settings->size != length || length % FM_CHUNK || length < ROOM_AT_LEAST || heads < 2 ||
        heads & (heads - 1) || heads > FM_MAX_SERIES || (uint64_t)settings->born > INT64_MAX / FM_SECOND)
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

void fm_note(const struct fm_segment *segment, enum fm_trouble trouble, uint64_t count)
{
    fm_add(&segment->header->troubles[trouble].count, count);
    atomic_store_explicit(&segment->header->troubles[trouble].last_at, fm_now(segment), memory_order_relaxed);
}
