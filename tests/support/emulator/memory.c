/* Checked access to memory, races in shared memory, and asynchronous copies.
 *
 * Each word of shared memory remembers its last read, write and atomic. Two accesses of different
 * threads race unless both read, both are atomic, or a barrier came between them, so a missing
 * barrier is found whatever order the threads happen to run in. */
#include <string.h>

#include "machine.h"

enum { SHARED_BYTES = 1 << 19, SEVERAL = 0xFF, WHOLE_WORD = 0xF, WGMMA_CHUNK = 16 };

typedef struct {
    u64 time;
    u8 warp, lane; /* Either may be SEVERAL. */
    u8 bytes;      /* A bit for each byte of the word. */
} Visit;

typedef struct {
    Visit last[3]; /* By Access. */
    u32 wgmma_readers;
    u32 copy_in_flight;
} Word;

static _Alignas(16) u8 shared[SHARED_BYTES];
static Word words[SHARED_BYTES / 4];

/* Time advances at each barrier or fence, and is never reset, so old visits need no clearing. */
static u64 now = 1, block_synced_at;

void order_block(void) { block_synced_at = ++now; }
void order_warp(Warp *warp) { warp->synced_at = ++now; }
void fence_proxy(Warp *warp) { warp->proxy_fenced_at = ++now; }

void reset_shared_memory(void) {
    for (u64 i = 0; i < launch->shared_count; i++) {
        Region region = launch->shared_regions[i];
        memset(shared + region.start, POISON, region.end - region.start);
        for (u64 word = region.start / 4; word * 4 < region.end; word++)
            words[word].wgmma_readers = words[word].copy_in_flight = 0;
    }
    order_block();
}

Region recent_array;

static inline Region check_address(Warp *warp, int lane, Space space, u64 address, u32 size) {
    static const char *const names[] = {"global", "shared", "local"};
    const Region local = {0, launch->local_bytes}, *regions = &local;
    u64 count = 1;
    if (space == GLOBAL) regions = launch->global_regions, count = launch->global_count;
    if (space == SHARED) regions = launch->shared_regions, count = launch->shared_count;
    for (; count > 1; count -= count / 2)
        regions += regions[count / 2].start <= address ? count / 2 : 0;
    if (!count || !holds(*regions, address, size))
        fault(warp, lane, "%s address %#lx is out of bounds", names[space], address);
    return *regions;
}

static void check_alignment(Warp *warp, int lane, u64 address, u32 size) {
    if (address & (size - 1)) fault(warp, lane, "%#lx is misaligned for %u bytes", address, size);
}

/* Whether nothing orders an earlier visit before what this lane does now. */
static int concurrent(const Visit *visit, const Warp *warp, int lane) {
    if (visit->time < block_synced_at) return 0;
    if (visit->warp != warp->index) return 1;
    return visit->time >= warp->synced_at && (visit->lane != lane || lane == SEVERAL);
}

static inline void visit_word(Warp *warp, int lane, u32 index, u8 bytes, Access access) {
    static const char *const names[] = {"read", "write", "atomic"};
    Word *word = words + index;
    int reporter = lane == SEVERAL ? 0 : lane;
    if (word->copy_in_flight)
        fault(warp, reporter, "shared %#x has a cp.async in flight", 4 * index);
    if (word->wgmma_readers && access != READ)
        fault(warp, reporter, "shared %#x is being read by a wgmma in flight", 4 * index);
    for (Access earlier = READ; earlier <= ATOMIC; earlier++) {
        const Visit *visit = word->last + earlier;
        if ((earlier != access || access == WRITE) && visit->bytes & bytes &&
            concurrent(visit, warp, lane))
            fault(warp, reporter,
                  "race: no barrier between this %s of shared %#x and an earlier %s", names[access],
                  4 * index, names[earlier]);
    }
    Visit *last = word->last + access, visit = {now, warp->index, lane, bytes};
    if (access != WRITE && last->bytes == bytes && concurrent(last, warp, lane)) {
        visit.lane = SEVERAL;
        if (last->warp != warp->index) visit.warp = SEVERAL;
    }
    *last = visit;
}

static void *visit_shared(Warp *warp, int lane, u32 address, u32 size, Access access) {
    u8 bytes = size >= 4 ? WHOLE_WORD : ((1 << size) - 1) << address % 4;
    for (u32 index = address / 4; index * 4 < address + size; index++)
        visit_word(warp, lane, index, bytes, access);
    return shared + address;
}

void *locate_anywhere(Warp *warp, int lane, Space space, u64 address, u32 size, Access access) {
    if (space == GENERIC) {
        u64 window = address >> 56;
        space = window == SHARED || window == LOCAL ? window : GLOBAL;
        address -= WINDOW(space);
    } else if (space != GLOBAL) {
        address = (u32)address;
    }
    Region region = check_address(warp, lane, space, address, size);
    check_alignment(warp, lane, address, size);
    if (launch->traffic) note_access(lane, space, address, size, access);
    if (space == GLOBAL && !launch->traffic) recent_array = region;
    if (space == SHARED) return visit_shared(warp, lane, address, size, access);
    return space == LOCAL ? warp->local + lane * launch->local_bytes + address : (u8 *)address;
}

static void mark_copy(const PendingCopy *copy, int in_flight) {
    for (u32 i = 0; i < COPY_BYTES / 4; i++)
        words[copy->destination / 4 + i].copy_in_flight = in_flight;
}

void start_copy(Warp *warp, int lane, u32 destination, u64 source) {
    if (warp->copy_count[lane] == MAX_COPIES) fault(warp, lane, "too many copies in flight");
    PendingCopy *copy = &warp->copies[lane][warp->copy_count[lane]++];
    *copy = (PendingCopy){destination, warp->copy_group[lane]};
    locate(warp, lane, SHARED, destination, COPY_BYTES, WRITE);
    memcpy(copy->bytes, locate(warp, lane, GLOBAL, source, COPY_BYTES, READ), COPY_BYTES);
    mark_copy(copy, 1);
}

void finish_copies(Warp *warp, int lane, u32 groups_left) {
    u32 kept = 0;
    for (u32 i = 0; i < warp->copy_count[lane]; i++) {
        PendingCopy copy = warp->copies[lane][i];
        if (copy.group + groups_left >= warp->copy_group[lane]) {
            warp->copies[lane][kept++] = copy;
            continue;
        }
        mark_copy(&copy, 0);
        void *destination = visit_shared(warp, lane, copy.destination, COPY_BYTES, WRITE);
        memcpy(destination, copy.bytes, COPY_BYTES);
    }
    warp->copy_count[lane] = kept;
}

void start_bulk_copy(Warp *warp, int lane, u32 destination, u32 size) {
    check_address(warp, lane, SHARED, destination, size);
    check_alignment(warp, lane, destination | size, COPY_BYTES);
    visit_shared(warp, lane, destination, size, WRITE);
    for (u32 i = 0; i < size / 4; i++) words[destination / 4 + i].copy_in_flight = 1;
}

/* It writes through the async proxy, so it leaves no write for a proxy fence to follow. */
void finish_bulk_copy(u32 destination, const void *source, u32 size) {
    memcpy(shared + destination, source, size);
    memset(words + destination / 4, 0, size / 4 * sizeof(Word));
}

/* wgmma reads through the async proxy, which sees a write only after a proxy fence. Compilers
 * put that fence on either side of the barrier, so the writer's and the reader's both count. */
const void *hold_for_wgmma(Warp *warp, u32 address) {
    check_address(warp, 0, SHARED, address, WGMMA_CHUNK);
    const void *chunk = visit_shared(warp, SEVERAL, address, WGMMA_CHUNK, READ);
    for (Word *word = words + address / 4; word < words + (address + WGMMA_CHUNK) / 4; word++) {
        const Visit *write = word->last + WRITE;
        if (write->time >= warps[write->warp].proxy_fenced_at &&
            write->time >= warp->proxy_fenced_at)
            fault(warp, 0, "no fence.proxy.async since shared %#x was written", address);
        word->wgmma_readers++;
    }
    return chunk;
}

void release_from_wgmma(Warp *warp, u32 address) {
    visit_shared(warp, SEVERAL, address, WGMMA_CHUNK, READ);
    for (u32 i = 0; i < WGMMA_CHUNK / 4; i++) words[address / 4 + i].wgmma_readers--;
}
