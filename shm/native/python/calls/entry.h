/* Entry() and the Entry type. */
#pragma once

#include "python/calls/call.h"

extern PyTypeObject fm_entry_type;
extern PyMethodDef fm_entry_functions[];
int fm_entry_init(void);
int fm_entry_exit(Entry *self);
