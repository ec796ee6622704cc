/* Counts what a launch asks of memory, one warp instruction at a time.
 *
 * Shared memory serves 128 bytes a pass, so accesses of 8 or 16 bytes go a half or a quarter of a
 * warp at a time. Different words on one bank take a pass each, and so do atomics on one word. */
#include "machine.h"

enum { BANKS = 32, SECTOR_BITS = 5, LINE_BITS = 7, REMEMBERED = 1 << 21 };

typedef struct {
    u64 address;
    u32 size, lane;
    Access access;
} Note;

static Note notes[2][LANES]; /* By GLOBAL and SHARED. */
static u32 note_counts[2];

/* The sectors that have been touched, each with the number of its launch in the top bits. */
static u64 touched[REMEMBERED], launch_mark;

void reset_traffic(void) {
    note_counts[GLOBAL] = note_counts[SHARED] = 0;
    launch_mark += 1ul << 48;
}

void note_access(int lane, Space space, u64 address, u32 size, Access access) {
    if (space != LOCAL) notes[space][note_counts[space]++] = (Note){address, size, lane, access};
}

/* Whether none of the `earlier` notes before this one is in its sector or line. */
static int is_first_in_its(int bits, const Note *note, u32 earlier) {
    for (const Note *other = note - earlier; other < note; other++)
        if (other->address >> bits == note->address >> bits) return 0;
    return 1;
}

static void tally_global(const Note *note, u32 count) {
    Traffic *traffic = launch->traffic;
    for (u32 i = 0; i < count; i++, note++) {
        u64 sector = note->address >> SECTOR_BITS, *last = touched + sector % REMEMBERED;
        traffic->atomic_sectors += note->access == ATOMIC && is_first_in_its(SECTOR_BITS, note, i);
        traffic->lines += is_first_in_its(LINE_BITS, note, i);
        traffic->distinct_sectors += *last != (sector | launch_mark);
        *last = sector | launch_mark;
    }
}

static void tally_shared(const Note *note, u32 count) {
    u32 words = (note->size + 3) / 4, depths[4][BANKS] = {0}, passes[4] = {0};
    for (u32 i = 0; i < count; i++) {
        u32 phase = note[i].lane * words / LANES, word = note[i].address / 4, first = 0;
        while (note[first].address / 4 != word || note[first].lane * words / LANES != phase) first++;
        if (first < i && note[i].access != ATOMIC) continue;
        u32 depth = ++depths[phase][word % BANKS];
        if (depth > passes[phase]) passes[phase] = depth;
    }
    for (int phase = 0; phase < 4; phase++) {
        launch->traffic->shared_passes += passes[phase];
        launch->traffic->ideal_shared_passes += passes[phase] > 0;
    }
}

/* Counts the accesses of the instruction that has just run. */
void tally_instruction(void) {
    if (note_counts[GLOBAL]) tally_global(notes[GLOBAL], note_counts[GLOBAL]);
    if (note_counts[SHARED]) tally_shared(notes[SHARED], note_counts[SHARED]);
    note_counts[GLOBAL] = note_counts[SHARED] = 0;
}
