/* A set of names of bounded size that all workers share. For within a visit. */
#pragma once

#include "core/limits/states.h"

/* Whether `name` is on the roster `title`, which it joins if fewer than `size` names are in use. */
bool fm_roster_admit(const struct fm_segment *segment, struct fm_text title, struct fm_text name, uint32_t size,
                     int64_t now);
