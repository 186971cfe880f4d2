/* Bringing figures from elsewhere into this process's segment. */
#pragma once

#include "python/support/python.h"

extern PyMethodDef fm_carrying_functions[];
