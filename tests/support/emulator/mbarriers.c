/* Barriers in shared memory, and the bulk copies that report to them.
 *
 * A copy lands only when a thread waits for its barrier, so a missing wait finds it in flight.
 * A wait that succeeds orders the whole block, which is more than it promises: races across it are
 * found only as copies and products in flight, or as wrong results under some order of the warps. */
#include "machine.h"

enum { MAX_MBARRIERS = 64 };

typedef struct {
    u32 address, count, missing_arrivals, parity;
    s64 missing_bytes;
    u32 destination, size; /* Of the copy in flight, if `source` is set. */
    const void *source;
} Mbarrier;

static Mbarrier mbarriers[MAX_MBARRIERS];
static int mbarrier_count;

void reset_mbarriers(void) { mbarrier_count = 0; }

static Mbarrier *find(Warp *warp, int lane, u32 address) {
    for (Mbarrier *own = mbarriers; own < mbarriers + mbarrier_count; own++)
        if (own->address == address) return own;
    fault(warp, lane, "no mbarrier was started at shared %#x", address);
}

static void end_phase_if_complete(Mbarrier *own) {
    if (own->missing_arrivals || own->missing_bytes) return;
    own->missing_arrivals = own->count;
    own->parity ^= 1;
}

void start_mbarrier(Warp *warp, int lane, u32 address, u32 count) {
    if (mbarrier_count == MAX_MBARRIERS) fault(warp, lane, "too many mbarriers");
    locate(warp, lane, SHARED, address, 8, WRITE);
    mbarriers[mbarrier_count++] = (Mbarrier){address, count, count};
}

void arrive(Warp *warp, int lane, u32 address, u32 expected_bytes) {
    Mbarrier *own = find(warp, lane, address);
    locate(warp, lane, SHARED, address, 8, ATOMIC);
    if (!own->missing_arrivals--) fault(warp, lane, "too many arrivals at shared %#x", address);
    own->missing_bytes += expected_bytes;
    end_phase_if_complete(own);
}

void queue_bulk_copy(Warp *warp, int lane, u32 destination, u64 source, u32 size, u32 address) {
    Mbarrier *own = find(warp, lane, address);
    if (own->source) fault(warp, lane, "two bulk copies for one mbarrier are not emulated");
    start_bulk_copy(warp, lane, destination, size);
    for (u32 offset = 0; offset < size; offset += COPY_BYTES) {
        locate(warp, lane, GLOBAL, source + offset, COPY_BYTES, READ);
        if (launch->traffic && (offset + COPY_BYTES) % 128 == 0) tally_instruction();
    }
    own->destination = destination, own->size = size, own->source = (const void *)source;
}

int phase_has_ended(Warp *warp, int lane, u32 address, u32 parity) {
    Mbarrier *own = find(warp, lane, address);
    if (own->parity == parity && own->source) {
        finish_bulk_copy(own->destination, own->source, own->size);
        own->missing_bytes -= own->size, own->source = 0;
        end_phase_if_complete(own);
    }
    if (own->parity != parity) order_block();
    return own->parity != parity;
}

int bulk_copies_pending(void) {
    for (int i = 0; i < mbarrier_count; i++)
        if (mbarriers[i].source) return 1;
    return 0;
}
