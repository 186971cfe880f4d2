/* The Segment's methods with which a collector settles shared budgets. */
#pragma once

#include "python/segment/segment.h"

extern PyMethodDef fm_lease_methods[];
