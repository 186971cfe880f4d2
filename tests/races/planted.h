/* Included first, this takes the ordering from every swap, so records are published without one. */
#include "core/base.h"

#undef fm_cas
#define fm_cas(word, seen, next) \
    atomic_compare_exchange_strong_explicit(word, seen, next, memory_order_relaxed, memory_order_relaxed)
