/* What all of the core uses. Nothing in core/ knows Python, waits for another process, or believes
 * an offset or a length that it read from shared memory. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define FM_MILLISECOND INT64_C(1000000)
#define FM_HALF_SECOND (500 * FM_MILLISECOND)
#define FM_SECOND (1000 * FM_MILLISECOND)

#define fm_load(word) atomic_load(word)
#define fm_add(word, amount) atomic_fetch_add(word, amount)
#define fm_cas(word, seen, next) atomic_compare_exchange_strong(word, seen, next)
#define fm_unlikely(condition) __builtin_expect(!!(condition), 0)
#define FM_ALWAYS_INLINE static inline __attribute__((always_inline))
#define FM_NEVER_INLINE static __attribute__((noinline))

/* An enum that Python needs too is a list of names, which module.c exports. */
#define FM_ENUMERATOR(name) FM_##name,

struct fm_text {
    const char *bytes;
    size_t length;
};
#define FM_TEXT(literal) ((struct fm_text){literal, sizeof(literal) - 1})
#define FM_BYTES_OF(value) ((struct fm_text){(const char *)&(value), sizeof(value)})

static inline bool fm_same_text(struct fm_text a, struct fm_text b)
{
    return a.length == b.length && !memcmp(a.bytes, b.bytes, a.length);
}

typedef _Atomic uint32_t fm_atomic32;
typedef _Atomic uint64_t fm_atomic64;
_Static_assert(ATOMIC_LLONG_LOCK_FREE == 2, "an emulated atomic would not hold across processes");
#if !defined(__GCC_HAVE_SYNC_COMPARE_AND_SWAP_16) && !defined(__aarch64__)
#error "forkmeter needs a processor that swaps 16 bytes without a lock, such as x86-64 (with -mcx16) or aarch64"
#endif

static inline void fm_lower(_Atomic int64_t *word, int64_t to)
{
    int64_t seen = fm_load(word);
    while (to < seen && !fm_cas(word, &seen, to)) {}
}

/* Two words that are swapped together, and what they held. */
typedef struct {
    _Alignas(16) fm_atomic64 low;
    fm_atomic64 high;
} fm_pair;

struct fm_two {
    uint64_t low, high;
};

/* Works on read-only memory, which a 16-byte swap does not. */
static inline struct fm_two fm_pair_load(fm_pair *pair)
{
    struct fm_two seen = {.high = fm_load(&pair->high)};
    for (uint64_t before = ~seen.high; before != seen.high;) {
        before = seen.high;
        seen.low = fm_load(&pair->low);
        seen.high = fm_load(&pair->high);
    }
    return seen;
}

static inline bool fm_pair_cas(fm_pair *pair, struct fm_two *seen, struct fm_two next)
{
    union {
        struct fm_two two;
        unsigned __int128 both;
    } old = {*seen}, new = {next}, found;
    found.both = __sync_val_compare_and_swap((unsigned __int128 *)pair, old.both, new.both);
    *seen = found.two;
#ifndef __x86_64__
    /* Arm before 8.1 loads both words at once only if it also stores them, which gcc 12 does not on a mismatch. */
    if (found.both != old.both)
        *seen = fm_pair_load(pair);
#endif
    return found.both == old.both;
}
