/* Turn the SIGBUS of a truncated segment into a damaged segment.
 *
 * The handler maps zeros over the whole mapping and lets the access run again.
 * The magic number is then gone, which readers and writers both look for. A fault
 * anywhere else goes to whoever handled SIGBUS before.
 */
#include "core/segment/guard.h"
#include "core/linux.h"

#include <errno.h>
#include <signal.h>

/* A worker has one or two mappings, a collector one per thread. */
#define MAPPINGS 256

static struct {
    _Atomic uintptr_t base;
    _Atomic size_t length;
} mappings[MAPPINGS];

static struct sigaction before;

static void on_bus_error(int number, siginfo_t *info, void *context)
{
    (void)context;
    int error = errno;
    bool fault = info->si_code > 0, mended = false;
    for (unsigned i = 0; fault && !mended && i < MAPPINGS; i++) {
        uintptr_t base = fm_load(&mappings[i].base);
        size_t length = fm_load(&mappings[i].length);
        if (base && (uintptr_t)info->si_addr - base < length && fm_load(&mappings[i].base) == base)
            mended = fm_map_zeros_over((void *)base, length);
    }
    if (!mended) {
        /* Step aside, once: the earlier handler may itself pass the signal back to this one. */
        sigaction(number, &before, NULL);
        before = (struct sigaction){.sa_handler = SIG_DFL};
        if (!fault)
            raise(number);
    }
    errno = error;
}

void fm_guard_arm(void)
{
    struct sigaction current, ours = {.sa_sigaction = on_bus_error, .sa_flags = SA_SIGINFO | SA_ONSTACK};
    if (!sigaction(SIGBUS, NULL, &current) && current.sa_sigaction != on_bus_error)
        sigaction(SIGBUS, &ours, &before);
}

bool fm_guard(void *base, size_t length)
{
    fm_guard_arm();
    for (unsigned i = 0; i < MAPPINGS; i++) {
        uintptr_t empty = 0;
        if (fm_cas(&mappings[i].base, &empty, (uintptr_t)base)) {
            atomic_store(&mappings[i].length, length);
            return true;
        }
    }
    return false;
}

void fm_unguard(void *base)
{
    for (unsigned i = 0; i < MAPPINGS; i++) {
        if (fm_load(&mappings[i].base) == (uintptr_t)base) {
            atomic_store(&mappings[i].length, 0);
            atomic_store(&mappings[i].base, 0);
            return;
        }
    }
}
