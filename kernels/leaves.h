// Finishing a tree: every row walks to its leaf, the bag's rows add up there, and scores take the leaf's value.

// `Fork` in src/device/gpu/workspace.rs is its twin, and explains it. One load fetches it.
typedef struct ALIGNED(16) {
    u32 offset_and_flags, operand;
    i32 children[2];
} Fork;

// `tree` holds the forks, then at `sets_at` the splits by sets.
// `plane` is the number of leaves, or 0 if their sums do not fit in local memory.
KERNEL(MOST_THREADS) leaf_sums(GLOBAL const u8* tree, u32 sets_at, i32 root, GLOBAL const u8* matrix, u32 row_bytes,
                               u64 rows, GLOBAL const u64* identities, u64 salt, u64 limit,
                               GLOBAL const float* derivatives, u32 output, u32 stride, double gradient_scale,
                               double hessian_scale, u32 plane, GLOBAL u32* leaf_of_row,
                               GLOBAL Sums* totals DYNAMIC_PARAMETER(cells)) {
    DYNAMIC_SHARED(cells);
    clear_cells(cells, WIDE_PLANES * plane);
    BARRIER();
    FOR_EACH(row, rows) {
        i32 at = root;
        while (at >= 0) {
            Fork node = ((GLOBAL const Fork*)tree)[at];
            u32 flags = node.offset_and_flags;
            u32 value = read_bin(matrix + row * row_bytes + (flags >> 3), flags & 4 ? 2 : 1);
            u32 left = value == 0 ? flags & 1 : value <= node.operand;
            if (flags & 2) left = goes_left((GLOBAL const Split*)(tree + sets_at) + node.operand, value);
            at = left ? node.children[0] : node.children[1];
        }
        u32 leaf = ~at;
        leaf_of_row[row] = leaf;
        if (in_bag(identities, row, salt, limit)) {
            Sums part = row_sums(derivatives, output * rows + row, stride, gradient_scale, hessian_scale);
            if (plane) add_locally(cells + leaf, plane, part); else add_globally(totals + leaf, part);
        }
    }
    BARRIER();
    flush_wide(cells, plane, totals);
}

#define DIGITS 16

// One step towards two quantiles of each leaf's residuals. `found` has the bits of their keys above `shift`. Among the
// residuals that share those bits, this sums the weights by the digit at `shift`.
KERNEL(MOST_THREADS) residual_digits(GLOBAL const u32* found, u32 shift, GLOBAL const u32* leaf_of_row,
                                     GLOBAL const double* labels, GLOBAL const double* scores, double residual_scale,
                                     u64 rows, GLOBAL const u64* identities, u64 salt, u64 limit,
                                     GLOBAL const float* derivatives, u32 stride, double hessian_scale, u32 plane,
                                     GLOBAL Sums* totals DYNAMIC_PARAMETER(cells)) {
    DYNAMIC_SHARED(cells);
    clear_cells(cells, WIDE_PLANES * plane);
    BARRIER();
    FOR_EACH(row, rows) {
        if (!in_bag(identities, row, salt, limit)) continue;
        u32 bits = bits_of_float(stored((labels[row] - scores[row]) * residual_scale)), magnitude = bits & 0x7FFFFFFF;
        u32 key = bits == magnitude ? 0x80000000u + magnitude : 0x80000000u - magnitude;
        for (u32 side = 0; side < 2; side++) {
            u32 quantile = 2 * leaf_of_row[row] + side, digit = (key ^ found[quantile]) >> shift;
            if (digit >= DIGITS) continue;
            Sums part = row_sums(derivatives, row, stride, 0.0, hessian_scale);
            u32 at = quantile * DIGITS + digit;
            if (plane) add_locally(cells + at, plane, part); else add_globally(totals + at, part);
        }
    }
    BARRIER();
    flush_wide(cells, plane, totals);
}

KERNEL(GROUP) add_leaf_values(GLOBAL const u32* leaf_of_row, GLOBAL const double* values, u64 rows, u32 output,
                              GLOBAL double* scores) {
    FOR_EACH(row, rows) scores[output * rows + row] += values[leaf_of_row[row]];
}
