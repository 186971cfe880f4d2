/* The app's own metrics. */
#pragma once

#include "python/segment/attachment.h"

/* How a metric's processes share it. One with labels has no value of its own, and is UNSET. */
#define FM_SHARINGS(X) \
    X(SHARING_UNSET) X(SHARING_TOGETHER) X(SHARING_EACH) X(SHARING_EACH_LATEST) X(SHARING_EACH_SUM) \
    X(SHARING_EACH_MIN) X(SHARING_EACH_MAX)
enum fm_sharing { FM_SHARINGS(FM_ENUMERATOR) };

/* A gauge has these cells in each lane. SHOWN is the process's OWN value combined with LEFT, what the
 * lane's dead owners left, so that dead workers take no room. MARK says that LEFT is set, or for the
 * most recent mode, when SHOWN was. */
enum { FM_GAUGE_SHOWN, FM_GAUGE_OWN, FM_GAUGE_LEFT, FM_GAUGE_MARK, FM_GAUGE_CELLS };

extern PyTypeObject fm_metric_type;
extern PyMethodDef fm_metric_functions[];
