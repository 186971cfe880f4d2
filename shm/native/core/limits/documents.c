/* A table of documents that any process can replace and none can tear.
 *
 * A writer takes a shelf's write lock, zeroes its number, writes, and then gives it a
 * number that was never used before. A reader checks the number on both sides of its
 * copy. A killed writer leaves an empty shelf, and a stopped one blocks that shelf alone.
 * A shared lock on the same byte holds a document: it shows that one of its declarers
 * is alive, and keeps writers out. Which shelves are worth keeping is decided in Python.
 *
 * An operator has no lane to visit in, so the sweeper takes a shelf's write lock for a visit.
 */
#include "core/limits/documents.h"
#include "core/segment/memory.h"

#include <fcntl.h>

#define SMALLEST_BUFFER 1024

static bool fill(const struct fm_segment *segment, struct fm_document *document, struct fm_text bytes,
                 enum fm_need need)
{
    uint64_t word = fm_load(&document->buffer), capacity = word >> 32;
    char *buffer = fm_at(segment, (uint32_t)word, capacity);
    bool fits = buffer && capacity >= bytes.length;
    if (!fits || capacity > 2 * bytes.length + SMALLEST_BUFFER) {
        capacity = fm_round_up(bytes.length + 1, SMALLEST_BUFFER);
        uint32_t offset = fm_allocate(segment, capacity, need);
        if (offset) {
            atomic_store(&document->buffer, capacity << 32 | offset);
            buffer = (char *)segment->base + offset;
        } else if (!fits) {
            return false;
        }
    }
    /* No byte may be seen to change before the number is seen to be 0. */
    atomic_thread_fence(memory_order_release);
    memcpy(buffer, bytes.bytes, bytes.length);
    atomic_store(&document->length, bytes.length);
    return true;
}

enum fm_written fm_document_write(const struct fm_segment *segment, unsigned shelf, uint64_t expected,
                                  struct fm_text bytes, struct fm_hold *hold)
{
    struct fm_header *header = segment->header;
    struct fm_document *document = &header->documents[shelf];
    struct fm_hold own;
    struct fm_locker locker;
    if (bytes.length > FM_LARGEST_DOCUMENT || !fm_hold_begin(segment, &own, &locker))
        return FM_NO_ROOM;
    enum fm_written outcome = FM_SHELF_TAKEN;
    if (fm_lock_byte(locker, F_WRLCK, FM_LOCK_DOCUMENT(shelf))) {
        own.byte = FM_LOCK_DOCUMENT(shelf);
        if (fm_cas(&document->number, &expected, 0))
            outcome = fill(segment, document, bytes, hold ? FM_FOR_LIMITS : FM_FOR_THE_OPERATOR)
                          ? FM_WRITTEN
                          : FM_NO_ROOM;
    }
    if (outcome == FM_WRITTEN) {
        if (hold)
            fm_lock_byte(locker, F_RDLCK, own.byte);
        atomic_store(&document->number, fm_add(&header->documents_written, 1) + 1);
        fm_add(&header->preamble.change_count, 1);
    }
    fm_hold_seal(locker);
    if (outcome == FM_WRITTEN && hold)
        *hold = own;
    else
        fm_hold_end(segment, &own);
    return outcome;
}

bool fm_document_hold(const struct fm_segment *segment, unsigned shelf, uint64_t number, struct fm_hold *hold)
{
    struct fm_locker locker;
    if (!fm_hold_begin(segment, hold, &locker))
        return false;
    hold->byte = FM_LOCK_DOCUMENT(shelf);
    bool held = fm_lock_byte(locker, F_RDLCK, hold->byte) &&
                fm_load(&segment->header->documents[shelf].number) == number;
    fm_hold_seal(locker);
    if (!held)
        fm_hold_end(segment, hold);
    return held;
}

uint64_t fm_document_peek(const struct fm_segment *segment, unsigned shelf, struct fm_text *bytes)
{
    struct fm_document *document = &segment->header->documents[shelf];
    uint64_t number = fm_load(&document->number);
    bytes->length = fm_load(&document->length);
    bytes->bytes = bytes->length <= FM_LARGEST_DOCUMENT
                       ? fm_at(segment, (uint32_t)fm_load(&document->buffer), bytes->length)
                       : NULL;
    return bytes->bytes ? number : 0;
}

uint64_t fm_documents_held(const struct fm_segment *segment)
{
    uint64_t held = 0;
    for (unsigned shelf = 0; shelf < FM_DOCUMENTS && segment->fd >= 0; shelf++)
        if (fm_load(&segment->header->documents[shelf].number) &&
            fm_lock_on(segment->fd, FM_LOCK_DOCUMENT(shelf)) == F_RDLCK)
            held |= UINT64_C(1) << shelf;
    return held;
}

bool fm_documents_are_at_rest(const struct fm_segment *segment)
{
    for (unsigned shelf = 0; shelf < FM_DOCUMENTS && segment->fd >= 0; shelf++)
        if (fm_lock_on(segment->fd, FM_LOCK_DOCUMENT(shelf)) == F_WRLCK)
            return false;
    return segment->fd < 0 || fm_is_file(segment, segment->fd);
}
