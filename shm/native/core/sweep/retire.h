/* The sweeper's steps for one chain. Each returns how many records it met. */
#pragma once

#include "core/segment/index.h"

uint32_t fm_retire_idle(const struct fm_segment *segment, fm_atomic32 *head);
uint32_t fm_fold_retired(const struct fm_segment *segment, fm_atomic32 *head);
/* fm_retire(), and give back the record's share of whatever counts it. */
bool fm_retire_and_uncount(const struct fm_segment *segment, struct fm_record *record, uint32_t seen, uint32_t number);
