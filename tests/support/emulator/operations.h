/* The scalar operations too long for a line of arithmetic.py. */
#include "machine.h"

static inline u64 low_bits(u32 count) { return count >= 64 ? ~0ull : (1ull << count) - 1; }

static inline u64 extract_field(u64 value, u8 start, u8 length, u32 width, int is_signed) {
    u32 inside = start >= width ? 0 : length < width - start ? length : width - start;
    u64 field = inside ? value >> start & low_bits(inside) : 0;
    u32 top = inside ? start + inside - 1 : width - 1;
    return is_signed && length && value >> top & 1 ? field | ~low_bits(inside) : field;
}

static inline u64 insert_field(u64 field, u64 into, u8 start, u8 length) {
    if (start >= 64) return into;
    u64 place = low_bits(length) << start;
    return (into & ~place) | (field << start & place);
}

static inline u32 permute_bytes(u32 low, u32 high, u32 selectors) {
    u32 result = 0;
    for (int i = 0; i < 4; i++, selectors >>= 4) {
        u8 byte = ((u64)high << 32 | low) >> 8 * (selectors & 7);
        result |= (u32)(u8)(selectors & 8 ? (s8)byte >> 7 : byte) << 8 * i;
    }
    return result;
}

static inline u32 look_up_logic(u32 a, u32 b, u32 c, u32 table) {
    u32 result = 0;
    for (int row = 0; row < 8; row++)
        if (table >> row & 1)
            result |= (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
    return result;
}

static inline u64 reverse_bits(u64 value, int width) {
    u64 result = 0;
    for (int i = 0; i < width; i++) result = result << 1 | (value >> i & 1);
    return result;
}

static inline int bit_length(u64 value) { return value ? 64 - __builtin_clzll(value) : 0; }
