/* What the driver needs of a sweep, and the binding does not offer. */
#include "core/segment/memory.h"

const size_t header_size = sizeof(struct fm_header);

/* Whoever is in a step, even if it has died there. */
uint32_t sweeper(struct fm_header *header) { return fm_load(&header->sweep.sweeper); }

/* As a worker that finds the segment crowded does. */
void ask_for_a_retiring(struct fm_header *header)
{
    atomic_fetch_or(&header->sweep.wanted, FM_WANTED_FOR_CALLS);
    atomic_store(&header->sweep_at, 0);
}
