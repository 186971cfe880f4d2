#include "core/linux.h"

#include <sys/mman.h>
#include <sys/stat.h>

bool fm_lock_byte(struct fm_locker locker, short type, off_t byte)
{
    struct flock range = {.l_type = type, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1};
    return !fcntl(locker.fd, locker.by_process ? F_SETLK : F_OFD_SETLK, &range);
}

short fm_lock_on(int fd, off_t byte)
{
    struct flock range = {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1};
    /* When in doubt, alive: a call wrongly read as abandoned would make a total fall. */
    return fcntl(fd, F_OFD_GETLK, &range) ? F_RDLCK : range.l_type;
}

static void *advised(void *page, int advice)
{
    if (page == MAP_FAILED)
        return NULL;
    madvise(page, 1, advice);
    return page;
}

void *fm_map_uninherited(int fd)
{
    return advised(mmap(NULL, 1, PROT_NONE, MAP_SHARED, fd, 0), MADV_DONTFORK);
}

uint64_t *fm_map_wiped_on_fork(void)
{
    return advised(mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), MADV_WIPEONFORK);
}

bool fm_map_zeros_over(void *base, size_t length)
{
    int flags = MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    return mmap(base, length, PROT_READ | PROT_WRITE, flags, -1, 0) != MAP_FAILED;
}

uint64_t fm_pid_namespace(void)
{
    struct stat namespace;
    return stat("/proc/self/ns/pid", &namespace) ? 0 : namespace.st_ino;
}
