/* What all of the core uses. Nothing in core/ knows Python, waits for another process, or believes
 * an offset or a length that it read from shared memory. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define FM_MILLISECOND INT64_C(1000000)
#define FM_HALF_SECOND (500 * FM_MILLISECOND)
#define FM_SECOND (1000 * FM_MILLISECOND)

#define fm_load(word) atomic_load(word)
#define fm_add(word, amount) atomic_fetch_add(word, amount)
#define fm_cas(word, seen, next) atomic_compare_exchange_strong(word, seen, next)
#define fm_unlikely(condition) __builtin_expect(!!(condition), 0)

/* An enum that Python needs too is a list of names, which module.c exports. */
#define FM_ENUMERATOR(name) FM_##name,

struct fm_text {
    const char *bytes;
    size_t length;
};
#define FM_TEXT(literal) ((struct fm_text){literal, sizeof(literal) - 1})
