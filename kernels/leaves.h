// Finishing a tree: every row walks to its leaf, the bag's rows add up there, and scores take the leaf's value.

// `plane` is the number of leaves, or 0 if their sums do not fit in local memory.
KERNEL(GROUP) leaf_sums(GLOBAL const Branch* branches, i32 root, GLOBAL const u8* matrix, u32 row_bytes, u64 rows,
                        GLOBAL const u64* identities, u64 salt, u64 limit, GLOBAL const float* derivatives, u32 output,
                        u32 stride, double gradient_scale, double hessian_scale, u32 plane, GLOBAL u32* leaf_of_row,
                        GLOBAL Sums* totals DYNAMIC_PARAMETER(cells)) {
    DYNAMIC_SHARED(cells);
    clear_cells(cells, WIDE_PLANES * plane);
    BARRIER();
    FOR_EACH(row, rows) {
        i32 at = root;
        while (at >= 0) {
            GLOBAL const Branch* branch = branches + at;
            u32 value = read_bin(matrix + row * row_bytes + branch->offset, branch->width);
            at = branch->children[!goes_left(&branch->split, value)];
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

KERNEL(GROUP) add_leaf_values(GLOBAL const u32* leaf_of_row, GLOBAL const double* values, u64 rows, u32 output,
                              GLOBAL double* scores) {
    FOR_EACH(row, rows) scores[output * rows + row] += values[leaf_of_row[row]];
}
