/* Copying a segment's figures out as Python values. */
#pragma once

#include "python/reading/rows.h"

/* Of a Segment. */
extern PyMethodDef fm_series_methods[], fm_seconds_methods[], fm_state_methods[], fm_sample_methods[];
