// Types and arithmetic that all stages share. Each has a Rust twin, which it must match bit for bit.
// A device compiles a prelude, then the files that ORDER lists.

#define GROUP 256
#define MOST_THREADS 1024
#define ALIGNED(bytes) __attribute__((aligned(bytes)))
#define ABSENT 0xFFFFFFFFu
#define SET_SIZE 32
#define ROUNDER 6755399441055744.0

#define FOR_EACH(index, count) \
    for (u64 index = (u64)BLOCK * THREADS + THREAD; index < (count); index += (u64)BLOCKS * THREADS)

typedef struct {
    i64 gradient, hessian, rows;
} Sums;

typedef struct {
    u32 source, bins, first_bin, offset, width, categorical;
} Feature;

typedef struct {
    double gain, output, middle;
    u32 rows, feature, bin, missing_left, penalised, set_len;
    u16 set[SET_SIZE];
} Split;

// A leaf to expand, or the root to plant. `counts` starts at zero, and `partition` leaves the children's sizes in it.
typedef struct {
    Split split;
    double bounds[2][2];
    u32 offset, width;
    u32 start, rows, buffer, is_root;
    u32 slots[2];
    u32 counts[2];
    u32 first_block, padding;
} Job;

FUNCTION u32 smaller_child(GLOBAL const Job* job) {
    return !job->is_root && job->counts[1] < job->counts[0];
}

FUNCTION u32 goes_left(GLOBAL const Split* split, u32 bin) {
    if (bin == 0) return split->missing_left;
    if (split->set_len == 0) return bin <= split->bin;
    u32 found = 0;
    for (u32 member = 0; member < split->set_len; member++) found |= split->set[member] == bin;
    return found;
}

FUNCTION u32 read_bin(GLOBAL const u8* cell, u32 width) {
    return width == 1 ? *cell : *(GLOBAL const u16*)cell;
}

FUNCTION u64 scramble(u64 x) {
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9ul;
    x = (x ^ (x >> 27)) * 0x94D049BB133111EBul;
    return x ^ (x >> 31);
}

// `identities` is null without bagging.
FUNCTION u32 in_bag(GLOBAL const u64* identities, u64 row, u64 salt, u64 limit) {
    return !identities || scramble(identities[row] ^ salt) < limit;
}

FUNCTION u32 least(u32 a, u32 b) { return a < b ? a : b; }
FUNCTION double greater(double a, double b) { return a > b ? a : b; }
FUNCTION double lesser(double a, double b) { return a < b ? a : b; }

FUNCTION i64 key_of_bits(i64 bits) {
    i64 magnitude = bits & 0x7FFFFFFFFFFFFFFFl;
    return bits < 0 ? -magnitude : magnitude;
}

FUNCTION double exponential(double x) {
    x = lesser(greater(x, -700.0), 700.0);
    double shifted = x * 1.4426950408889634 + ROUNDER;
    double twos = shifted - ROUNDER;
    double r = x - twos * 0.6931471803691238 - twos * 1.9082149292705877e-10;
    double s = r * r;
    double even = 1.0 / 2.0
        + s * (1.0 / 24.0 + s * (1.0 / 720.0 + s * (1.0 / 40320.0 + s * (1.0 / 3628800.0 + s * (1.0 / 479001600.0)))));
    double odd = 1.0 / 6.0
        + s * (1.0 / 120.0
            + s * (1.0 / 5040.0 + s * (1.0 / 362880.0 + s * (1.0 / 39916800.0 + s * (1.0 / 6227020800.0)))));
    return (1.0 + (r + s * (even + r * odd))) * double_of_bits((i64)(((u64)bits_of_double(shifted) + 1023) << 52));
}

// For positive normal numbers.
FUNCTION double logarithm(double x) {
    i32 twos = (i32)(bits_of_double(x * 1.4142135623730951) >> 52) - 1023;
    double mantissa = x * double_of_bits((i64)(1023 - twos) << 52);
    double z = (mantissa - 1.0) / (mantissa + 1.0), series = 0.0;
    for (i32 term = 11; term >= 0; term--) series = series * (z * z) + 1.0 / (double)(2 * term + 1);
    return (double)twos * 0.6931471803691238 + (2.0 * z * series + (double)twos * 1.9082149292705877e-10);
}

FUNCTION double sigmoid(double x) { return 1.0 / (1.0 + exponential(-x)); }

FUNCTION i64 quantise(double value, double scale) {
    return bits_of_double(value * scale + ROUNDER) - bits_of_double(ROUNDER);
}

FUNCTION Sums make_sums(i64 gradient, i64 hessian, i64 rows) {
    Sums sums;
    sums.gradient = gradient;
    sums.hessian = hessian;
    sums.rows = rows;
    return sums;
}

FUNCTION Sums plus(Sums a, Sums b) { return make_sums(a.gradient + b.gradient, a.hessian + b.hessian, a.rows + b.rows); }
FUNCTION Sums minus(Sums a, Sums b) { return make_sums(a.gradient - b.gradient, a.hessian - b.hessian, a.rows - b.rows); }

// `stride` is 2 where a hessian follows each gradient, and 1 where the hessian is constant.
FUNCTION Sums row_sums(GLOBAL const float* derivatives, u64 row, u32 stride, double gradient_scale, double hessian_scale) {
    i64 units = 1;
    if (stride == 2) {
        float hessian = derivatives[2 * row + 1];
        units = quantise(hessian, hessian_scale);
        if (units == 0 && hessian > 0.0f) units = 1;
    }
    return make_sums(quantise(derivatives[row * stride], gradient_scale), units, 1);
}

FUNCTION void add_globally(GLOBAL Sums* total, Sums part) {
    if (part.gradient) add_u64(&total->gradient, part.gradient);
    if (part.hessian) add_u64(&total->hessian, part.hessian);
    if (part.rows) add_u64(&total->rows, part.rows);
}

// Wide sums in local memory take five planes of words, since only 32-bit atomics are fast there.
#define WIDE_PLANES 5

FUNCTION void add_with_carry(LOCAL u32* low, LOCAL u32* high, i64 value) {
    u32 part = (u32)value;
    u32 before = add_u32(low, part);
    u32 upper = (u32)((u64)value >> 32) + (before + part < part);
    if (upper) add_u32(high, upper);
}

FUNCTION void add_locally(LOCAL u32* cell, u32 plane, Sums part) {
    add_with_carry(cell, cell + plane, part.gradient);
    add_with_carry(cell + 2 * plane, cell + 3 * plane, part.hessian);
    add_u32(cell + 4 * plane, 1u);
}

FUNCTION void clear_cells(LOCAL u32* cells, u32 words) {
    for (u32 word = THREAD; word < words; word += THREADS) cells[word] = 0;
}

FUNCTION Sums wide_cell(LOCAL const u32* cell, u32 plane) {
    u64 gradient = cell[0] | (u64)cell[plane] << 32, hessian = cell[2 * plane] | (u64)cell[3 * plane] << 32;
    return make_sums((i64)gradient, (i64)hessian, cell[4 * plane]);
}

FUNCTION void flush_wide(LOCAL const u32* cells, u32 plane, GLOBAL Sums* totals) {
    for (u32 at = THREAD; at < plane; at += THREADS) add_globally(totals + at, wide_cell(cells + at, plane));
}

// Leaves in `totals` the running totals of the first `count` threads' numbers.
FUNCTION void add_up(LOCAL u32* totals, u32 own, u32 count) {
    for (u32 reach = 1; reach < count; reach *= 2) {
        if (THREAD < count) totals[THREAD] = own;
        BARRIER();
        if (THREAD >= reach && THREAD < count) own += totals[THREAD - reach];
        BARRIER();
    }
    if (THREAD < count) totals[THREAD] = own;
    BARRIER();
}

KERNEL(GROUP) clear(GLOBAL u64* words, u64 count) {
    FOR_EACH(word, count) words[word] = 0;
}
