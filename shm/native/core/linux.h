/* Every call that only Linux has. The rest of the C code is C11 and POSIX. */
#pragma once

#include <fcntl.h>
#include <sys/types.h>
#include <time.h>

#include "core/base.h"

/* In ns, a few milliseconds behind, and comparable only within this process. */
static inline int64_t fm_coarse_now(void)
{
    struct timespec clock;
    clock_gettime(CLOCK_MONOTONIC_COARSE, &clock);
    return clock.tv_sec * FM_SECOND + clock.tv_nsec;
}

/* A lock belongs to the open file description or, if `by_process`, to the process, as in POSIX. */
struct fm_locker {
    int fd;
    bool by_process;
};

/* Never waits. The type is F_UNLCK, F_RDLCK or F_WRLCK. */
bool fm_lock_byte(struct fm_locker locker, short type, off_t byte);
/* The type of lock that anyone else has on the byte. */
short fm_lock_on(int fd, off_t byte);
/* Map a page of the file that no child inherits. NULL if that fails. */
void *fm_map_uninherited(int fd);
/* Map a word that reads 0 in every child, where the kernel can do that. NULL if there is no memory. */
uint64_t *fm_map_wiped_on_fork(void);
/* Put zeros in the place of a mapping. Safe in a signal handler. */
bool fm_map_zeros_over(void *base, size_t length);
/* 0 if it is not known. */
uint64_t fm_pid_namespace(void);
