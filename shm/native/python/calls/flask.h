/* The Flask extension's fast part. */
#pragma once

#include "python/support/python.h"

extern PyMethodDef fm_flask_functions[];
int fm_flask_init(void);
