/* File locks that end exactly when their process does.
 *
 * A process opens the file afresh, locks bytes through that open file description, maps
 * one page from it, marks the page MADV_DONTFORK and closes the descriptor. The page is
 * then the description's only holder, so the locks last until the process dies or execs,
 * whatever it forks or closes, in any PID namespace. A POSIX lock would end at any
 * close(), and a plain descriptor's would live on in children.
 */
#include "core/segment/locks.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* A child forked between open() and close() would keep its parent's locks alive. */
static pthread_mutex_t no_fork = PTHREAD_MUTEX_INITIALIZER;

static void hold_forks(void) { pthread_mutex_lock(&no_fork); }
static void allow_forks(void) { pthread_mutex_unlock(&no_fork); }

void fm_locks_init(void)
{
    pthread_atfork(hold_forks, allow_forks, allow_forks);
}

bool fm_hold_begin(const struct fm_segment *segment, struct fm_hold *hold, struct fm_locker *locker)
{
    *hold = (struct fm_hold){0};
    hold_forks();
    int fd = open(segment->path, O_RDWR | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    /* A worker that dropped root after a preload cannot open root's file again, nor can one that is out of
     * descriptors. A POSIX lock works through the one that it has, and it has no other to close. */
    bool inherited = fd < 0 && errno != ENOENT;
    *locker = (struct fm_locker){inherited ? segment->fd : fd, inherited};
    bool ready = fm_is_file(segment, locker->fd);
    if (ready && !inherited)
        ready = (hold->pin = fm_map_uninherited(fd));
    if (!ready)
        fm_hold_seal(*locker);
    return ready;
}

void fm_hold_seal(struct fm_locker locker)
{
    if (!locker.by_process && locker.fd >= 0)
        close(locker.fd);
    allow_forks();
}

void fm_hold_end(const struct fm_segment *segment, struct fm_hold *hold)
{
    if (hold->pin)
        munmap(hold->pin, 1);
    else if (hold->byte && fm_is_file(segment, segment->fd))
        fm_lock_byte((struct fm_locker){segment->fd, true}, F_UNLCK, hold->byte);
    *hold = (struct fm_hold){0};
}

static void put(int fd, struct fm_text bytes, off_t offset)
{
    int error = errno;
    if (pwrite(fd, bytes.bytes, bytes.length, offset) < 0)
        errno = error;
}

static enum fm_discard unlink_if_same(int fd, const char *path)
{
    struct stat held, named;
    if (fstat(fd, &held))
        return FM_DISCARD_FAILED;
    if (lstat(path, &named) || held.st_dev != named.st_dev || held.st_ino != named.st_ino)
        return FM_DISCARDED;
    struct fm_preamble preamble = {0};
    bool is_segment = pread(fd, &preamble, sizeof preamble, 0) == sizeof preamble && preamble.magic == FM_MAGIC;
    uint32_t is_discarded = is_segment;
    if (is_segment)
        put(fd, FM_BYTES_OF(is_discarded), offsetof(struct fm_preamble, is_discarded));
    if (unlink(path) && errno != ENOENT) {
        is_discarded = 0;
        if (is_segment)
            put(fd, FM_BYTES_OF(is_discarded), offsetof(struct fm_preamble, is_discarded));
        return FM_DISCARD_FAILED;
    }
    /* Make attached workers look before their next call. They would within half a second anyway. The count
     * leaps, or a change that comes next could bring it to a value that some worker has seen. */
    uint64_t change_count = preamble.change_count + (UINT64_C(1) << 32);
    if (is_segment)
        put(fd, FM_BYTES_OF(change_count), offsetof(struct fm_preamble, change_count));
    return FM_DISCARDED;
}

enum fm_discard fm_discard(int fd, const char *path, bool even_in_use)
{
    /* Without the DISCARD lock, the slower of two processes could unlink the other's new file. */
    struct fm_locker locker = {fd, false};
    enum fm_discard outcome = FM_CONTENDED;
    hold_forks();
    if (fm_lock_byte(locker, F_WRLCK, FM_LOCK_DISCARD))
        outcome = even_in_use || fm_lock_byte(locker, F_WRLCK, FM_LOCK_PRESENT) ? unlink_if_same(fd, path) : FM_IN_USE;
    int error = errno;
    fm_lock_byte(locker, F_UNLCK, FM_LOCK_PRESENT);
    fm_lock_byte(locker, F_UNLCK, FM_LOCK_DISCARD);
    allow_forks();
    errno = error;
    return outcome;
}
