/* Included first, this tells ThreadSanitizer of FM_LOCK, which it cannot see in a CPython that was built without it. */
#include "python/support/python.h"

#include <sanitizer/tsan_interface.h>

#undef FM_LOCK
#undef FM_UNLOCK
#define FM_LOCK Py_BEGIN_CRITICAL_SECTION(fm_lock); __tsan_acquire(&fm_lock);
#define FM_UNLOCK __tsan_release(&fm_lock); Py_END_CRITICAL_SECTION();
