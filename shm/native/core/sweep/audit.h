/* Finding damage. */
#pragma once

#include "core/segment/segment.h"

/* What a worker audits at a time: some tens of microseconds' work, and all of a default index in two minutes. */
#define FM_AUDIT_STEP 144

/* Whether these chains of each table, and a lane for every FM_AUDIT_STEP of them, counted
 * round and round, hold only what a writer could have stored. It needs no visit. */
bool fm_audit(const struct fm_segment *segment, uint32_t first, uint32_t count);
