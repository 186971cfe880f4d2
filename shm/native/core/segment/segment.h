/* Geometry, memory and time. */
#pragma once

#include "core/layout.h"
#include "core/linux.h"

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
    uint32_t lane_bytes, lane_blocks, stripe_bytes, series_bytes, index_at, arena_at;
    int fd; /* borrowed; -1 for private memory */
    dev_t device;
    ino_t inode;
    const char *path;
};

enum fm_verdict { FM_SOUND, FM_DAMAGED, FM_OTHER_LAYOUT };

/* Fill in size and index_size. Returns the bytes that must exist before
 * fm_format(), or 0 if the settings are out of range. */
uint32_t fm_plan(struct fm_settings *settings);
void fm_format(void *base, const struct fm_settings *settings, int64_t manual_now);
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
/* Zeroed, line-aligned memory that is never given back; 0 if there is none. */
uint32_t fm_allocate(const struct fm_segment *segment, uint32_t size);
/* The address of `size` allocated bytes, or NULL if the offset is impossible. */
void *fm_at(const struct fm_segment *segment, uint32_t offset, size_t size);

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
