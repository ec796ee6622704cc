/* Runs a grid: one block at a time, one warp at a time, each as far as its next barrier.
 *
 * Every lane has a program counter. The lanes at the lowest one run together until they reach
 * the next lowest, which is how a warp that a branch has split comes together again. */
#include <limits.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "machine.h"

enum { CACHE_LINE = 64 };

const Launch *launch;
Warp warps[MAX_WARPS];
int faulting_instruction;

static int warp_count;
static u64 block, instructions_run;
static char message[512];
static jmp_buf abandon;

void fault(const Warp *warp, int lane, const char *format, ...) {
    int used = sprintf(message, "block %lu, thread %d: ", block, warp->index * LANES + lane);
    va_list details;
    va_start(details, format);
    vsnprintf(message + used, sizeof message - used, format, details);
    va_end(details);
    faulting_instruction = warp->current;
    longjmp(abandon, 1);
}

static u32 lanes_at(const Warp *warp, u32 among, int pc) {
    u32 lanes = 0;
    for (int lane = 0; lane < LANES; lane++) lanes |= (u32)(warp->pc[lane] == pc) << lane;
    return lanes & among;
}

static int lowest_pc(const Warp *warp, u32 among) {
    int lowest = INT_MAX;
    FOR_LANES(lane, among)
        if (warp->pc[lane] < lowest) lowest = warp->pc[lane];
    return lowest;
}

static void move(Warp *warp, u32 lanes, int pc) {
    FOR_LANES(lane, lanes) warp->pc[lane] = pc;
}

static u32 guard_mask(const Warp *warp, const Instruction *instruction) {
    if (instruction->guard < 0) return ALL_LANES;
    const u64 *guard = warp->registers[instruction->guard];
    u64 mask = 0;
    for (u64 lane = 0; lane < LANES; lane++) mask |= (guard[lane] & 1) << lane;
    return instruction->guard_negated ? ~mask : mask;
}

/* Whether every lane that a collective names is among those present, or has exited. */
static int members_arrived(Warp *warp, const Instruction *instruction, u32 present) {
    u32 wanted = 0;
    FOR_LANES(lane, present) {
        u32 members = warp->registers[instruction->target][lane];
        if (!(members >> lane & 1)) fault(warp, lane, "the lane is not in its own member mask");
        wanted |= members;
    }
    return !(wanted & warp->live & ~present);
}

/* Run `group` from `pc` until it splits, has to wait, or catches up with lanes at `stop`. */
static void run_group(Warp *warp, u32 group, int pc, int stop) {
    while (pc < stop) {
        if (launch->traffic) tally_instruction();
        const Instruction *instruction = launch->code + pc;
        u32 mask = group & guard_mask(warp, instruction);
        warp->current = pc++;
        if (!mask) continue;
        if (instruction->flow == WAIT) {
            /* Its result is its first operand. A lane that failed would only ask again. */
            instruction->execute(warp, instruction->operands, mask);
            FOR_LANES(lane, mask)
                if (!warp->registers[instruction->operands[0]][lane]) warp->at_mbarrier |= group;
            if (!(warp->at_mbarrier & group)) continue;
            pc--;
            break;
        }
        instructions_run++;
        if (launch->traffic) launch->traffic->instructions++;
        launch->reached[warp->current] = 1;
        if (instruction->flow == PLAIN) {
            instruction->execute(warp, instruction->operands, mask);
        } else if (instruction->flow == BRANCH && mask == group) {
            pc = instruction->target;
        } else if (instruction->flow == COLLECTIVE && members_arrived(warp, instruction, mask)) {
            instruction->execute(warp, instruction->operands, mask);
        } else {
            move(warp, group & ~mask, pc);
            move(warp, mask, instruction->flow == BRANCH ? instruction->target : warp->current);
            if (instruction->flow == BARRIER) warp->at_barrier |= mask;
            if (instruction->flow == EXIT) warp->live &= ~mask, warp->at_collective = 0;
            if (instruction->flow == COLLECTIVE) {
                /* Lanes that got here earlier may be all that was missing: try again with them. */
                u32 earlier = lanes_at(warp, warp->at_collective, warp->current);
                warp->at_collective =
                    earlier ? warp->at_collective & ~earlier : warp->at_collective | mask;
            }
            return;
        }
    }
    move(warp, group, pc);
}

static void run_warp(Warp *warp) {
    warp->at_mbarrier = 0;
    for (u32 ready;
         (ready = warp->live & ~(warp->at_barrier | warp->at_collective | warp->at_mbarrier));) {
        int pc = lowest_pc(warp, ready);
        u32 group = lanes_at(warp, ready, pc);
        run_group(warp, group, pc, lowest_pc(warp, ready & ~group));
    }
    FOR_LANES(lane, warp->at_collective) {
        warp->current = warp->pc[lane];
        fault(warp, lane, "divergent warp: some lanes of the member mask never arrive");
    }
    if (!warp->live && warp->product_count) fault(warp, 0, "exit with a wgmma in flight");
}

static u32 launched_lanes(const Warp *warp) {
    u64 threads = launch->threads - warp->index * LANES;
    return threads >= LANES ? ALL_LANES : (1u << threads) - 1;
}

/* Let every thread past the barrier that it waits at. Returns 0 if all have exited instead. */
static int release_barrier(void) {
    const Warp *first = warps;
    while (!first->at_barrier)
        if (++first == warps + warp_count) return 0;
    int pc = lowest_pc(first, first->at_barrier);
    for (Warp *warp = warps; warp < warps + warp_count; warp++) {
        FOR_LANES(lane, launched_lanes(warp) & ~lanes_at(warp, warp->at_barrier, pc)) {
            warp->current = pc;
            fault(warp, lane, "divergent barrier: the thread has exited or waits at another");
        }
        move(warp, warp->at_barrier, pc + 1);
        warp->at_barrier = 0;
    }
    order_block();
    return 1;
}

/* Warps that wait at an mbarrier take turns until none does. */
static void run_to_barrier(void) {
    for (Warp *waiting = warps; waiting;) {
        u64 before = instructions_run;
        waiting = NULL;
        for (int turn = 0; turn < warp_count; turn++) {
            Warp *warp = warps + launch->warp_order[turn];
            run_warp(warp);
            if (warp->at_mbarrier) waiting = warp;
        }
        if (waiting && instructions_run == before)
            fault(waiting, __builtin_ctz(waiting->at_mbarrier), "deadlock at an mbarrier");
    }
}

static void run_block(void) {
    reset_shared_memory();
    for (Warp *warp = warps; warp < warps + warp_count; warp++) {
        for (int lane = 0; lane < LANES; lane++) {
            warp->registers[CTAID_X][lane] = block % launch->grid_x;
            warp->registers[CTAID_Y][lane] = block / launch->grid_x % launch->grid_y;
            warp->registers[CTAID_Z][lane] = block / launch->grid_x / launch->grid_y;
            warp->pc[lane] = warp->copy_count[lane] = warp->copy_group[lane] = 0;
        }
        memset(warp->local, POISON, LANES * launch->local_bytes);
        warp->live = launched_lanes(warp);
        warp->at_barrier = warp->at_collective = 0;
        warp->wgmma_fenced = warp->product_group = warp->product_count = 0;
    }
    reset_mbarriers();
    do run_to_barrier();
    while (release_barrier());
    if (bulk_copies_pending()) fault(warps, 0, "exit with a bulk copy in flight");
}

static void prepare_warp(Warp *warp, int index) {
    warp->index = index;
    free(warp->registers);
    warp->registers = aligned_alloc(CACHE_LINE, launch->register_count * sizeof(Register));
    warp->local = realloc(warp->local, LANES * launch->local_bytes + 1);
    for (u64 r = 0; r < launch->register_count; r++) {
        u64 *cells = warp->registers[r], value = launch->initial_registers[r];
        for (int lane = 0; lane < LANES; lane++) cells[lane] = value;
    }
    for (int lane = 0; lane < LANES; lane++) {
        warp->registers[TID][lane] = index * LANES + lane;
        warp->registers[LANE_ID][lane] = lane;
        warp->registers[WARP_ID][lane] = index;
        warp->registers[LANEMASK_LT][lane] = (1u << lane) - 1;
    }
}

/* Returns a description of the first fault, or null. Not reentrant. */
const char *run_grid(const Launch *requested) {
    launch = requested;
    recent_array = (Region){0};
    warp_count = (launch->threads + LANES - 1) / LANES;
    for (int index = 0; index < warp_count; index++) prepare_warp(warps + index, index);
    if (launch->traffic) reset_traffic();
    if (setjmp(abandon)) return message;
    for (u64 turn = 0; turn < launch->grid_x * launch->grid_y * launch->grid_z; turn++) {
        block = launch->block_order[turn];
        run_block();
    }
    return NULL;
}
