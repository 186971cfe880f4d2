/* Which processes are alive, told by locks that the kernel drops when they die.
 *
 * A process opens the file afresh, locks bytes through that open file description,
 * maps one page from it, marks the page MADV_DONTFORK and closes the descriptor.
 * The page is then the description's only holder, so the locks end exactly when
 * the process dies or execs, whatever it forks or closes, in any PID namespace.
 *
 * Taking a lane goes: lock CLAIM; turn the last owner's calls in flight into
 * abandoned ones; lock ALIVE; raise the tenancy; begin calls. A reader that finds
 * ALIVE free reads calls in flight as abandoned, which is what the next owner will
 * make of them, so the count never falls. It reads again if the tenancy moved.
 */
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core.h"

/* A retry needs the lane to change hands during one read of it. */
#define READ_TRIES 16

/* A child forked between open() and close() would keep its parent's locks alive. */
static pthread_mutex_t no_fork = PTHREAD_MUTEX_INITIALIZER;

static void hold_forks(void) { pthread_mutex_lock(&no_fork); }
static void allow_forks(void) { pthread_mutex_unlock(&no_fork); }

void fm_lanes_init(void)
{
    pthread_atfork(hold_forks, allow_forks, allow_forks);
}

struct locker {
    int fd, command;
};

static bool lock(struct locker locker, short type, off_t byte)
{
    struct flock range = {.l_type = type, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1};
    return !fcntl(locker.fd, locker.command, &range);
}

static void unlock_all(struct locker locker)
{
    struct flock range = {.l_type = F_UNLCK, .l_whence = SEEK_SET};
    fcntl(locker.fd, locker.command, &range);
}

bool fm_is_locked(int fd, off_t byte)
{
    struct flock range = {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1};
    /* When in doubt, alive: a call wrongly read as abandoned would make a total fall. */
    return fcntl(fd, F_OFD_GETLK, &range) || range.l_type != F_UNLCK;
}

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

static uint32_t take_lane(const struct fm_segment *segment, struct locker locker)
{
    uint32_t shared = segment->settings.max_workers, number = 0;
    while (number <= shared && !lock(locker, F_WRLCK, FM_LOCK_CLAIM(number)))
        number++;
    if (number <= shared)
        reap(segment, lane_at(segment, number));
    if (number >= shared && !lock(locker, F_RDLCK, FM_LOCK_CLAIM(number = shared)))
        return FM_NO_LANE;

    struct fm_lane *lane = lane_at(segment, number);
    struct stat namespace;
    atomic_store(&lane->pid_namespace, stat("/proc/self/ns/pid", &namespace) ? 0 : namespace.st_ino);
    atomic_store(&lane->pid, (uint32_t)getpid());
    if (!lock(locker, F_RDLCK, FM_LOCK_ALIVE(number)))
        return FM_NO_LANE;
    fm_add(&lane->tenancy, 1);
    return number;
}

static bool sit(const struct fm_segment *segment, struct fm_seat *seat, struct locker locker)
{
    if (!fm_is_file(segment, locker.fd))
        return false;
    /* Once PRESENT is held no worker can discard the file, but one may just have. */
    if (!lock(locker, F_RDLCK, FM_LOCK_PRESENT) || !fm_is_named(segment)) {
        unlock_all(locker);
        return false;
    }
    seat->lane = take_lane(segment, locker);
    return true;
}

static void *pin(int fd)
{
    void *page = mmap(NULL, 1, PROT_NONE, MAP_SHARED, fd, 0);
    if (page == MAP_FAILED)
        return NULL;
    madvise(page, 1, MADV_DONTFORK);
    return page;
}

bool fm_join(const struct fm_segment *segment, struct fm_seat *seat)
{
    *seat = (struct fm_seat){.lane = segment->fd < 0 ? 0 : FM_NO_LANE};
    if (segment->fd < 0)
        return true;

    bool joined;
    hold_forks();
    int fd = open(segment->path, O_RDWR | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (fd >= 0) {
        joined = (seat->pin = pin(fd)) && sit(segment, seat, (struct locker){fd, F_OFD_SETLK});
        close(fd);
    } else if (errno == EACCES || errno == EPERM) {
        /* A worker that dropped root after a preload cannot open root's file again. A POSIX
         * lock works through the inherited descriptor and belongs to this process alone. Its
         * weakness is that closing any descriptor of the file ends it, and this process is
         * in no position to open others. */
        joined = sit(segment, seat, (struct locker){segment->fd, F_SETLK});
    } else {
        joined = fm_is_named(segment); /* out of descriptors: count without a lane for now */
    }
    allow_forks();
    if (!joined)
        fm_leave(seat);
    return joined;
}

void fm_leave(struct fm_seat *seat)
{
    if (seat->pin)
        munmap(seat->pin, 1);
    *seat = (struct fm_seat){.lane = FM_NO_LANE};
}

fm_atomic64 *fm_flight_word(const struct fm_segment *segment, const struct fm_seat *seat,
                            uint32_t ordinal)
{
    if (seat->lane == FM_NO_LANE || ordinal >= segment->settings.max_series)
        return NULL;
    fm_atomic32 *slot = &lane_at(segment, seat->lane)->blocks[ordinal / FM_BLOCK_SERIES];
    uint32_t offset = fm_load(slot);
    if (!offset) {
        uint32_t fresh = fm_allocate(segment, FM_BLOCK_SERIES * sizeof(uint64_t));
        if (fm_swap(slot, &offset, fresh))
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
        uint64_t tenancy = fm_load(&lane->tenancy);
        if (!tenancy)
            return true;
        state->alive = segment->fd < 0 || tries == READ_TRIES ||
                       fm_is_locked(segment->fd, FM_LOCK_ALIVE(number));
        state->pid = fm_load(&lane->pid);
        state->pid_namespace = fm_load(&lane->pid_namespace);
        if ((words = copy_words(segment, lane, scratch)) < 0)
            return false;
        if (state->alive || fm_load(&lane->tenancy) == tenancy)
            break;
    }
    /* The shared lane can come alive again unreaped, so there only a reaper makes calls abandoned. */
    uint64_t *unfinished = state->alive ? in_flight : number < segment->settings.max_workers ? abandoned : NULL;
    for (int64_t i = 0; i < words; i++) {
        if (unfinished)
            unfinished[i] += (uint32_t)scratch[i];
        abandoned[i] += scratch[i] >> 32;
    }
    return true;
}

static enum fm_discard unlink_if_same(int fd, const char *path)
{
    struct stat held, named;
    if (fstat(fd, &held))
        return FM_DISCARD_FAILED;
    if (!lstat(path, &named) && held.st_dev == named.st_dev && held.st_ino == named.st_ino && unlink(path))
        return errno == ENOENT ? FM_DISCARDED : FM_DISCARD_FAILED;

    /* Make attached workers look before their next call. They would within half a second anyway. */
    uint64_t magic, generation = 0;
    if (pread(fd, &magic, sizeof magic, 0) == sizeof magic && magic == FM_MAGIC &&
        pwrite(fd, &generation, sizeof generation, offsetof(struct fm_preamble, generation)) < 0)
        errno = 0;
    return FM_DISCARDED;
}

enum fm_discard fm_discard(int fd, const char *path, bool even_in_use)
{
    /* Without the DISCARD lock, the slower of two processes could unlink the other's new file. */
    struct locker locker = {fd, F_OFD_SETLK};
    enum fm_discard outcome = FM_CONTENDED;
    hold_forks();
    if (lock(locker, F_WRLCK, FM_LOCK_DISCARD))
        outcome = even_in_use || lock(locker, F_WRLCK, FM_LOCK_PRESENT) ? unlink_if_same(fd, path) : FM_IN_USE;
    int error = errno;
    unlock_all(locker);
    allow_forks();
    errno = error;
    return outcome;
}
