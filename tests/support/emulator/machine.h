/* The emulated machine, as the runtime and the generated instruction handlers see it.
 *
 * A register is one 64-bit cell a lane. Whoever reads a cell truncates it to the type they want.
 * Constants, parameters and special registers are registers too, so every operand is an index. */
#include <stdint.h>

typedef uint8_t u8, b8;
typedef uint16_t u16, b16;
typedef uint32_t u32, b32;
typedef uint64_t u64, b64;
typedef int8_t s8;
typedef int16_t s16;
typedef int32_t s32;
typedef int64_t s64;
typedef _Float16 f16;
typedef float f32;
typedef double f64;
typedef unsigned __int128 u128;
typedef __int128 s128;

enum { LANES = 32, MAX_WARPS = 32, COPY_BYTES = 16, MAX_COPIES = 128, MAX_PRODUCTS = 64 };
#define ALL_LANES 0xFFFFFFFFu
#define POISON 0xFF /* NaN as any float, and -1 as any integer. */

/* The top byte of a generic address names its space. */
typedef enum { GLOBAL, SHARED, LOCAL, GENERIC } Space;
#define WINDOW(space) ((u64)(space) << 56)

typedef enum { READ, WRITE, ATOMIC } Access;
typedef enum { PLAIN, BRANCH, EXIT, BARRIER, COLLECTIVE, WAIT } Flow;
enum { TID, LANE_ID, WARP_ID, LANEMASK_LT, CTAID_X, CTAID_Y, CTAID_Z };

typedef u64 Register[LANES];
typedef struct Warp Warp;

typedef struct {
    void (*execute)(Warp *warp, const s32 *operands, u32 mask);
    const s32 *operands;
    s32 flow;
    s32 guard, guard_negated; /* guard is -1 for none. */
    s32 target;               /* A branch's destination, or a collective's member-mask register. */
} Instruction;

typedef struct {
    u64 start, end;
} Region;

typedef struct {
    u64 shared_passes, ideal_shared_passes;
    u64 atomic_sectors, lines, distinct_sectors;
    u64 instructions, tensor_tiles;
} Traffic;

typedef struct {
    const Instruction *code;
    const u64 *initial_registers;
    const Region *global_regions, *shared_regions; /* Sorted. */
    const u64 *block_order, *warp_order;
    u64 register_count, global_count, shared_count, local_bytes;
    u64 grid_x, grid_y, grid_z, threads;
    u64 lane_flip; /* Atomics serve lane i ^ lane_flip in turn i. */
    Traffic *traffic; /* Null unless it is being counted. */
    u8 *reached; /* Set for each instruction that some lane has run. */
} Launch;

typedef struct {
    u32 destination, group;
    u8 bytes[COPY_BYTES];
} PendingCopy;

typedef struct {
    u64 a, b; /* Matrix descriptors. */
    u32 columns, group;
} PendingProduct;

struct Warp {
    Register *registers;
    u8 *local;
    int index;
    int current; /* The instruction being run. */
    int pc[LANES];
    u32 live, at_barrier, at_collective, at_mbarrier;
    u64 synced_at, proxy_fenced_at;
    u32 copy_group[LANES], copy_count[LANES];
    PendingCopy copies[LANES][MAX_COPIES];
    u32 wgmma_fenced, product_group, product_count;
    PendingProduct products[MAX_PRODUCTS];
};

/* scheduler.c */
extern const Launch *launch;
extern Warp warps[MAX_WARPS];
_Noreturn void fault(const Warp *warp, int lane, const char *format, ...);

/* memory.c */
extern Region recent_array; /* The last that this launch reached in global memory. */
void reset_shared_memory(void);
void order_block(void);
void order_warp(Warp *warp);
void fence_proxy(Warp *warp);
void *locate_anywhere(Warp *warp, int lane, Space space, u64 address, u32 size, Access access);
void start_copy(Warp *warp, int lane, u32 destination, u64 source);
void finish_copies(Warp *warp, int lane, u32 groups_left);
void start_bulk_copy(Warp *warp, int lane, u32 destination, u32 size);
void finish_bulk_copy(u32 destination, const void *source, u32 size);
const void *hold_for_wgmma(Warp *warp, u32 address);
void release_from_wgmma(Warp *warp, u32 address);

/* mbarriers.c */
void reset_mbarriers(void);
void start_mbarrier(Warp *warp, int lane, u32 address, u32 count);
void arrive(Warp *warp, int lane, u32 address, u32 expected_bytes);
void queue_bulk_copy(Warp *warp, int lane, u32 destination, u64 source, u32 size, u32 address);
int phase_has_ended(Warp *warp, int lane, u32 address, u32 parity);
int bulk_copies_pending(void);

/* traffic.c */
void reset_traffic(void);
void note_access(int lane, Space space, u64 address, u32 size, Access access);
void tally_instruction(void);

/* tensor_cores.c */
void ldmatrix(Warp *warp, const s32 *operands, int matrices);
void mma_m16n8k16(Warp *warp, const s32 *operands);
void start_wgmma(Warp *warp, const s32 *operands, int columns);
void finish_wgmmas(Warp *warp, u32 groups_left);

static inline int holds(Region region, u64 address, u32 size) {
    return region.start <= address && address < region.end && size <= region.end - address;
}

/* A warp's lanes mostly reach into one array, which then has to be searched for only once. */
static inline void *locate(Warp *warp, int lane, Space space, u64 address, u32 size,
                           Access access) {
    int may_be_global = space == GLOBAL || space == GENERIC;
    if (may_be_global && holds(recent_array, address, size) && address % size == 0)
        return (void *)address;
    return locate_anywhere(warp, lane, space, address, size, access);
}

#define OPERAND(i) (warp->registers[operands[i]])

/* An address is two operands: a base and an offset. */
#define ADDRESS(i, lane) (OPERAND(i)[lane] + OPERAND((i) + 1)[lane])

#define FOR_LANES(lane, mask)                                                                      \
    for (u32 rest = (mask), lane; rest && (lane = __builtin_ctz(rest), 1); rest &= rest - 1)

/* The same for statements that touch only their own lane, which can then be vectorised. */
#define LANEWISE(...)                                                                              \
    if (mask == ALL_LANES) {                                                                       \
        _Pragma("GCC ivdep") for (int lane = 0; lane < LANES; lane++) { __VA_ARGS__ }              \
    } else {                                                                                       \
        FOR_LANES(lane, mask) {                                                                    \
            __VA_ARGS__                                                                            \
        }                                                                                          \
    }

#define BIT_CASTS(real, bits)                                                                      \
    static inline real as_##real(u64 cell) {                                                       \
        return (union {                                                                            \
                   bits b;                                                                         \
                   real r;                                                                         \
               }){.b = (bits)cell}                                                                 \
            .r;                                                                                    \
    }                                                                                              \
    static inline u64 bits_##real(real value) {                                                    \
        return (union {                                                                            \
                   bits b;                                                                         \
                   real r;                                                                         \
               }){.r = value}                                                                      \
            .b;                                                                                    \
    }
BIT_CASTS(f16, u16)
BIT_CASTS(f32, u32)
BIT_CASTS(f64, u64)
