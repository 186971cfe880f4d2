/* Setting an attribute of any class. */
#pragma once

#include "python/support/python.h"

extern PyMethodDef fm_type_functions[];
