/* The rules themselves, as opaque bytes. */
#pragma once

#include "core/segment/locks.h"

#define FM_LARGEST_DOCUMENT (512 * 1024)

enum fm_written { FM_WRITTEN, FM_SHELF_TAKEN, FM_NO_ROOM };

/* Replace the document numbered `expected`. With `hold`, keep the new one alive through it. */
enum fm_written fm_document_write(const struct fm_segment *segment, unsigned shelf, uint64_t expected,
                                  struct fm_text bytes, struct fm_hold *hold);
/* Keep document `number` alive. False if the shelf no longer has it. */
bool fm_document_hold(const struct fm_segment *segment, unsigned shelf, uint64_t number, struct fm_hold *hold);
/* The document's number, or 0. The bytes are good only if the number is the same after they are copied. */
uint64_t fm_document_peek(const struct fm_segment *segment, unsigned shelf, struct fm_text *bytes);
/* One bit for each document that a live process holds. */
uint64_t fm_documents_held(const struct fm_segment *segment);
/* Whether it is certain that none is being written. */
bool fm_documents_are_at_rest(const struct fm_segment *segment);
