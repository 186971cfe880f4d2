#pragma once

#include "python/support/python.h"

extern PyMethodDef fm_roster_functions[];
