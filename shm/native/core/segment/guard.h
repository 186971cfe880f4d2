/* Surviving a truncated file. */
#pragma once

#include "core/base.h"

/* Get back in front of a handler installed since, such as faulthandler's. */
void fm_guard_arm(void);
bool fm_guard(void *base, size_t length);
void fm_unguard(void *base);
