#pragma once

#include "python/support/python.h"

extern PyMethodDef fm_atomic_functions[];
