/* The ASGI middleware's fast parts. */
#pragma once

#include "python/calls/entry.h"

extern PyTypeObject fm_sender_type;
extern PyMethodDef fm_asgi_functions[];
int fm_asgi_init(void);
