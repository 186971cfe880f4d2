/* Running a call through its checks. */
#pragma once

#include "python/calls/call.h"

/* 1 if the call is admitted, 0 if it must wait and come again, -1 with Blocked or another error set. */
int fm_chain_enter(Entry *entry, Binding *binding, const struct fm_particulars *given, int64_t *now);
void fm_chain_exit(const Entry *entry, const Binding *binding, int64_t elapsed);
/* Give back what the call holds, and tell the slots that let it in. */
int fm_admission_end(Entry *entry, const char *outcome, int64_t elapsed);
