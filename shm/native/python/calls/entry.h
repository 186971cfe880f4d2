/* Entry() and the Entry type. */
#pragma once

#include "python/calls/call.h"

extern PyTypeObject fm_entry_type;
extern PyMethodDef fm_entry_functions[];
int fm_entry_init(void);
int fm_entry_exit(Entry *self);
/* A tracer further in begins its span after a request's call, so this looks for one again. */
int fm_entry_answers(Entry *self);
