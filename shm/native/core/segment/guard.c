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
#include <stdlib.h>

#define TABLE_SIZE 256

struct mapping {
    _Atomic uintptr_t base;
    _Atomic size_t length;
};

/* A worker has one or two mappings, and a collector one for each app. Tables are added as
 * they are needed and never freed, so the handler can walk them with no lock. */
static struct table {
    struct mapping mappings[TABLE_SIZE];
    struct table *_Atomic next;
} first;

static struct sigaction before;

static bool mend(uintptr_t address)
{
    for (struct table *table = &first; table; table = fm_load(&table->next)) {
        for (struct mapping *each = table->mappings; each < table->mappings + TABLE_SIZE; each++) {
            uintptr_t base = fm_load(&each->base);
            size_t length = fm_load(&each->length);
            if (base && address - base < length && fm_load(&each->base) == base)
                return fm_map_zeros_over((void *)base, length);
        }
    }
    return false;
}

static void on_bus_error(int number, siginfo_t *info, void *context)
{
    (void)context;
    int error = errno;
    bool fault = info->si_code > 0;
    if (!fault || !mend((uintptr_t)info->si_addr)) {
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

static struct table *next_or_new(struct table *table)
{
    struct table *next = fm_load(&table->next), *made = next ? NULL : calloc(1, sizeof *made);
    if (made && fm_cas(&table->next, &next, made))
        return made;
    free(made);
    return next;
}

/* False only if there is no memory. */
bool fm_guard(void *base, size_t length)
{
    fm_guard_arm();
    for (struct table *table = &first; table; table = next_or_new(table)) {
        for (struct mapping *each = table->mappings; each < table->mappings + TABLE_SIZE; each++) {
            uintptr_t empty = 0;
            if (!fm_load(&each->base) && fm_cas(&each->base, &empty, (uintptr_t)base)) {
                atomic_store(&each->length, length);
                return true;
            }
        }
    }
    return false;
}

void fm_unguard(void *base)
{
    for (struct table *table = &first; table; table = fm_load(&table->next)) {
        for (struct mapping *each = table->mappings; each < table->mappings + TABLE_SIZE; each++) {
            if (fm_load(&each->base) == (uintptr_t)base) {
                atomic_store(&each->length, 0);
                atomic_store(&each->base, 0);
                return;
            }
        }
    }
}
