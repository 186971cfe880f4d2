/* A node's figures, added up from its series. */
#pragma once

#include "core/calls/ring.h"

/* With no resource, all inbound calls. A NULL context or origin matches any. */
struct fm_node_filter {
    struct fm_text resource, context, origin;
};

struct fm_window fm_node_window(const struct fm_segment *segment, const struct fm_node_filter *node, int64_t now,
                                bool whole_seconds, int buckets);
uint64_t fm_node_in_flight(const struct fm_segment *segment, const struct fm_node_filter *node);
