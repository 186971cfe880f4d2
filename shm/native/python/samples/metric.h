/* The app's own metrics. */
#pragma once

#include "python/samples/place.h"

extern PyTypeObject fm_metric_type;
extern PyMethodDef fm_metric_functions[];
