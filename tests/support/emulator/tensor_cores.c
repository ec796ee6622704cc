/* ldmatrix, mma.sync and wgmma, for float16 operands and float32 accumulators.
 *
 * In every fragment, lane 4g + q holds elements (g, 2q) and (g, 2q + 1) of an 8 x 8 tile. */
#include <string.h>

#include "machine.h"

enum { ROWS = 16, DEPTH = 16, TILE = 8 };

typedef f32 Floats __attribute__((vector_size(4 * TILE)));
typedef s32 Ints __attribute__((vector_size(4 * TILE)));

/* A warp's operands. A vector is eight neighbouring columns. */
typedef f32 MatrixA[ROWS][DEPTH];
typedef Floats MatrixB[DEPTH];
typedef Floats Accumulators[ROWS];

static inline Ints choose(Ints condition, Ints yes, Ints no) {
    return (condition & yes) | (~condition & no);
}

static inline Ints larger(Ints a, Ints b) { return choose(a > b, a, b); }

/* Below the largest term's leading bit. Tests lower it, to stand for a card with short sums. */
int kept_bits = 24;

/* Tensor cores multiply exactly, align the terms to the largest, cut off what is shifted out, and
 * truncate the sum. This takes eight products at a time and keeps one bit below float32's last. */
static inline Floats add_products(Floats start, const f32 *a, const Floats *b) {
    enum { EXPONENT = 0x7F800000, BIAS = 127 };
    Floats terms[TILE + 1] = {[TILE] = start}, plain_sum = {0};
    Ints top = (Ints){0} + ((kept_bits + 1) << 23), sum = {0};
    for (int k = 0; k < TILE; k++) terms[k] = a[k] * b[k];
    for (int k = 0; k <= TILE; k++) top = larger(top, (Ints)terms[k] & EXPONENT);
    Ints unit = top - (kept_bits << 23), per_unit = (2 * BIAS << 23) - unit;
    for (int k = 0; k <= TILE; k++) {
        sum += __builtin_convertvector(terms[k] * (Floats)per_unit, Ints);
        plain_sum += terms[k];
    }
    Floats nearest = __builtin_convertvector(sum, Floats);
    Ints excess = __builtin_convertvector(nearest, Ints) - sum;
    Ints rounded_away = choose(sum > 0, excess > 0, excess < 0); /* True is -1. */
    Floats truncated = (Floats)((Ints)nearest + rounded_away) * (Floats)unit;
    return (Floats)choose(top == EXPONENT, (Ints)plain_sum, (Ints)truncated);
}

static void multiply_add(Accumulators sums, MatrixA a, MatrixB b) {
    if (launch->traffic) launch->traffic->tensor_tiles++;
    for (int k = 0; k < DEPTH; k += TILE)
        for (int row = 0; row < ROWS; row++) sums[row] = add_products(sums[row], a[row] + k, b + k);
}

/* Where a lane's accumulator register i, of the four for a 16 x 8 product, lies in that product. */
#define ACCUMULATOR(sums, lane, i) (sums)[(lane) / 4 + (i) / 2 * TILE][(lane) % 4 * 2 + (i) % 2]

void ldmatrix(Warp *restrict warp, const s32 *restrict operands, int matrices) {
    u32 tiles[4][LANES];
    for (int lane = 0; lane < matrices * TILE; lane++) {
        const void *row = locate(warp, lane, SHARED, ADDRESS(matrices, lane), 16, READ);
        memcpy(&tiles[lane / TILE][lane % TILE * 4], row, 16);
    }
    for (int i = 0; i < matrices; i++)
        for (int lane = 0; lane < LANES; lane++) OPERAND(i)[lane] = tiles[i][lane];
}

void mma_m16n8k16(Warp *restrict warp, const s32 *restrict operands) {
    enum { D = 0, A = 4, B = 8, C = 10 };
    MatrixA a;
    MatrixB b;
    Accumulators sums;
    for (int lane = 0; lane < LANES; lane++) {
        for (int half = 0; half < 2; half++) {
            int g = lane / 4, k = lane % 4 * 2 + half;
            for (int i = 0; i < 4; i++)
                a[g + i % 2 * TILE][k + i / 2 * TILE] = as_f16(OPERAND(A + i)[lane] >> 16 * half);
            for (int i = 0; i < 2; i++)
                b[k + i * TILE][g] = as_f16(OPERAND(B + i)[lane] >> 16 * half);
        }
        for (int i = 0; i < 4; i++) ACCUMULATOR(sums, lane, i) = as_f32(OPERAND(C + i)[lane]);
    }
    multiply_add(sums, a, b);
    for (int lane = 0; lane < LANES; lane++)
        for (int i = 0; i < 4; i++) OPERAND(D + i)[lane] = bits_f32(ACCUMULATOR(sums, lane, i));
}

/* Until its wait, a wgmma's result hides in the upper half of the cell. The lower half, which is
 * what other instructions read, is a NaN that names the group. A mov carries both along. */
#define IN_FLIGHT 0x7FEDCB00u
static inline int is_in_flight(u64 cell) { return ((u32)cell & ~0xFFu) == IN_FLIGHT; }

/* The address of half of a row's 16 elements, in a K-major matrix with a swizzled layout. */
static u32 chunk_address(Warp *warp, u64 descriptor, int row, int half) {
    int mode = descriptor >> 62;
    if (!mode || descriptor >> 49 & 7)
        fault(warp, 0, "descriptor %#lx is not emulated", descriptor);
    u32 row_bytes = 256 >> mode, start = (descriptor & 0x3FFF) << 4;
    u32 stride = (descriptor >> 32 & 0x3FFF) << 4;
    u32 address = start + row / TILE * stride + row % TILE * row_bytes + half * 16;
    return address ^ (address >> 3 & (row_bytes - 16));
}

static void read_row(Warp *warp, u64 descriptor, int row, f32 *elements) {
    for (int half = 0; half < 2; half++) {
        const f16 *chunk = hold_for_wgmma(warp, chunk_address(warp, descriptor, row, half));
        for (int k = 0; k < TILE; k++) elements[half * TILE + k] = chunk[k];
    }
}

static void release_rows(Warp *warp, u64 descriptor, int first, int count) {
    for (int row = first; row < first + count; row++)
        for (int half = 0; half < 2; half++)
            release_from_wgmma(warp, chunk_address(warp, descriptor, row, half));
}

/* Each warp of a warpgroup computes its own 16 rows of the 64. */
static int first_row(const Warp *warp) { return warp->index % 4 * ROWS; }

void start_wgmma(Warp *restrict warp, const s32 *restrict operands, int columns) {
    const u64 *a_descriptor = OPERAND(columns / 2), *b_descriptor = OPERAND(columns / 2 + 1);
    int accumulate = OPERAND(columns / 2 + 2)[0] & 1;
    if ((u64)(warp->index / 4 + 1) * 4 * LANES > launch->threads)
        fault(warp, 0, "partial warpgroup");
    if (warp->product_count == MAX_PRODUCTS) fault(warp, 0, "too many wgmmas in flight");
    if (!warp->wgmma_fenced && !is_in_flight(OPERAND(0)[0]))
        fault(warp, 0,
              "no wgmma.fence since the accumulators were last open to other instructions");
    for (int lane = 1; lane < LANES; lane++)
        if (a_descriptor[lane] != a_descriptor[0] || b_descriptor[lane] != b_descriptor[0])
            fault(warp, lane, "the lanes' descriptors differ");
    warp->products[warp->product_count++] =
        (PendingProduct){a_descriptor[0], b_descriptor[0], columns, warp->product_group};

    MatrixA a;
    for (int row = 0; row < ROWS; row++)
        read_row(warp, a_descriptor[0], first_row(warp) + row, a[row]);
    for (int tile = 0; tile < columns / TILE; tile++) {
        MatrixB b;
        Accumulators sums = {0};
        for (int column = 0; column < TILE; column++) {
            f32 elements[DEPTH];
            read_row(warp, b_descriptor[0], tile * TILE + column, elements);
            for (int k = 0; k < DEPTH; k++) b[k][column] = elements[k];
        }
        for (int i = 0; i < 4 && accumulate; i++) {
            for (int lane = 0; lane < LANES; lane++) {
                u64 cell = OPERAND(4 * tile + i)[lane];
                ACCUMULATOR(sums, lane, i) = as_f32(is_in_flight(cell) ? cell >> 32 : cell);
            }
        }
        multiply_add(sums, a, b);
        for (int i = 0; i < 4; i++)
            for (int lane = 0; lane < LANES; lane++)
                OPERAND(4 * tile + i)
                [lane] = bits_f32(ACCUMULATOR(sums, lane, i)) << 32 | IN_FLIGHT |
                         (u8)warp->product_group;
    }
}

void finish_wgmmas(Warp *warp, u32 groups_left) {
    u32 kept = 0;
    for (u32 i = 0; i < warp->product_count; i++) {
        PendingProduct product = warp->products[i];
        if (product.group + groups_left >= warp->product_group) {
            warp->products[kept++] = product;
            continue;
        }
        release_rows(warp, product.a, first_row(warp), ROWS);
        release_rows(warp, product.b, 0, product.columns);
    }
    warp->product_count = kept;
    warp->wgmma_fenced = 0;
    for (u64 r = 0; r < launch->register_count; r++) {
        u64 *cells = warp->registers[r];
        if (is_in_flight(cells[0]) && (u8)(warp->product_group - cells[0]) > groups_left)
            for (int lane = 0; lane < LANES; lane++) cells[lane] >>= 32;
    }
}
