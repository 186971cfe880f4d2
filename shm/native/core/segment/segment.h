/* Geometry, time and trouble. */
#pragma once

#include "core/layout.h"
#include "core/linux.h"

/* The lines that one word of a bitmap stands for. */
#define FM_PAGE (64 * FM_LINE)
/* Memory is made real in steps of this size. It is a multiple of every machine's page size. */
#define FM_CHUNK (64 * 1024)
/* Made real ahead of need, so that limits and rules still find memory once /dev/shm is full. */
#define FM_SLACK (2 * FM_CHUNK)

/* One process's view of a mapping. The settings are a private copy, checked
 * once, so that later damage to the header cannot move a boundary. */
struct fm_segment {
    union {
        unsigned char *base;
        struct fm_header *header;
    };
    int64_t clock_offset;
    struct fm_settings settings;
    int64_t bounds[FM_MAX_BOUNDS + 1]; /* ns; the last is INT64_MAX */
    uint32_t lanes, stripe_bytes, series_bytes, used_at, doomed_at, arena_at;
    uint32_t max_keys, key_heads;
    uint64_t scatter; /* odd, and a secret of the host */
    int fd; /* borrowed; -1 for private memory */
    dev_t device;
    ino_t inode;
    const char *path;
};

enum fm_verdict { FM_SOUND, FM_DAMAGED, FM_OTHER_LAYOUT };

/* Fill in size and heads. Returns the bytes that must exist before
 * fm_format(), or 0 if the settings are out of range. */
uint32_t fm_plan(struct fm_settings *settings);
void fm_format(void *base, const struct fm_settings *settings, int64_t now);
/* `time_shift` is how far this process's time namespace moves CLOCK_MONOTONIC. */
enum fm_verdict fm_open(struct fm_segment *segment, void *base, size_t length, int fd,
                        const char *path, int64_t time_shift);
bool fm_intact(const struct fm_segment *segment);
/* Take a damaged segment's magic away, so that the next worker to look replaces it. */
void fm_condemn(const struct fm_segment *segment);
/* Whether `fd` is open on this segment. Apps close descriptors that are not
 * theirs, and the number may since have gone to one of their own files. */
bool fm_is_file(const struct fm_segment *segment, int fd);
/* Whether the segment's name still leads to it. */
bool fm_is_named(const struct fm_segment *segment);
/* Whether it is shared, named, open and intact. */
bool fm_is_current(const struct fm_segment *segment);
/* Tell the operator, through the collector. */
void fm_note(const struct fm_segment *segment, enum fm_trouble trouble, uint64_t count);

/* The address of `size` bytes of the arena, or NULL if the offset is impossible. */
static inline void *fm_at(const struct fm_segment *segment, uint32_t offset, size_t size)
{
    uint64_t end = (uint64_t)offset + size;
    if (offset < segment->arena_at || offset % FM_LINE || end > segment->settings.size ||
        end > fm_load(&segment->header->ready))
        return NULL;
    return segment->base + offset;
}

/* No sound list is longer. */
static inline uint32_t fm_lines(const struct fm_segment *segment) { return segment->settings.size / FM_LINE; }

static inline uint32_t fm_round_up(size_t size, uint32_t unit)
{
    return (uint32_t)((size + unit - 1) / unit * unit);
}

static inline uint32_t fm_offset(const struct fm_segment *segment, const void *address)
{
    return address ? (uint32_t)((const unsigned char *)address - segment->base) : 0;
}

/* Unix time in ns, never negative. */
static inline int64_t fm_now(const struct fm_segment *segment)
{
    uint64_t now;
    if (fm_unlikely(segment->settings.manual_clock)) {
        now = (uint64_t)fm_load(&segment->header->manual_now);
    } else {
        struct timespec clock;
        clock_gettime(CLOCK_MONOTONIC, &clock);
        now = (uint64_t)(clock.tv_sec * FM_SECOND + clock.tv_nsec) + (uint64_t)segment->clock_offset;
    }
    return (int64_t)(now & (INT64_MAX >> 1));
}

/* The stamp of the second that is `later` seconds after `now`. */
static inline uint32_t fm_stamp(const struct fm_segment *segment, int64_t now, uint32_t later)
{
    int64_t second = now / FM_SECOND - segment->settings.born + later;
    return second < 0 ? 0 : second < FM_FOREVER ? (uint32_t)second : FM_FOREVER - 1;
}
