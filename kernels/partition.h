// Splitting each job's rows between its children, from one half of `order` into the other.
//
// Sums do not depend on the order of rows, so blocks need not wait for each other. Each sorts a tile in local memory,
// then claims room for its left rows at the front of the job's range and for its right rows at the back:
//
//   tiles     a B c D | E f g H      capitals go right
//   result    f g a c   B D E H      if the second block claims first
//
// Planting a root is the same job, where the rows are all rows and the left side is the bag. It also stamps them,
// unless `stamps` is null.

#define TILE_STEPS 8
#define TILE (GROUP * TILE_STEPS)

// Jobs share a launch, and each owns a run of its blocks.
FUNCTION u32 job_of_block(GLOBAL const Job* jobs, u32 job_count, u32 block) {
    u32 low = 0, high = job_count;
    while (high - low > 1) {
        u32 middle = (low + high) / 2;
        if (jobs[middle].first_block <= block) low = middle; else high = middle;
    }
    return low;
}

KERNEL(GROUP) partition(GLOBAL Job* jobs, u32 job_count, GLOBAL const u8* columns, u64 all_rows,
                        GLOBAL const u64* identities, u64 salt, u64 limit, GLOBAL u32* order,
                        GLOBAL const float* derivatives, u32 output, u32 stride, double gradient_scale,
                        double hessian_scale, GLOBAL u32* stamps, u32 stamp_stride) {
    // A row's top bit says that it goes left.
    SHARED u32 tile[TILE];
    SHARED u32 lefts_through[GROUP];
    SHARED u32 claims[2];
    GLOBAL Job* job = jobs + job_of_block(jobs, job_count, BLOCK);
    u32 first = (BLOCK - job->first_block) * TILE;
    u32 length = least(job->rows - first, TILE);
    u32 is_root = job->is_root, width = job->width;
    GLOBAL const u32* from = order + job->buffer * all_rows + job->start + first;
    GLOBAL const u8* column = columns + job->offset * all_rows;

    u32 mine[TILE_STEPS];
    for (u32 step = 0; step < TILE_STEPS; step++) {
        u32 at = step * GROUP + THREAD;
        mine[step] = at >= length ? 0 : is_root ? first + at : from[at];
    }
    for (u32 step = 0; step < TILE_STEPS && is_root && stamps; step++) {
        if (step * GROUP + THREAD >= length) continue;
        u64 row = mine[step];
        Sums part = narrow_sums(derivatives, output * all_rows + row, stride, gradient_scale, hessian_scale);
        stamps[(row + 1) * stamp_stride - 1] = stamp_of(part);
    }
    // All the reads start before any is waited for.
    u32 values[TILE_STEPS];
    for (u32 step = 0; step < TILE_STEPS; step++) values[step] = is_root ? 0 : read_bin(column + (u64)mine[step] * width, width);
    for (u32 step = 0; step < TILE_STEPS; step++) {
        u32 at = step * GROUP + THREAD, row = mine[step];
        u32 left = is_root ? in_bag(identities, row, salt, limit) : goes_left(&job->split, values[step]);
        tile[at] = row | (u32)(left && at < length) << 31;
    }
    BARRIER();

    u32 own_lefts = 0;
    for (u32 step = 0; step < TILE_STEPS; step++) {
        mine[step] = tile[THREAD * TILE_STEPS + step];
        own_lefts += mine[step] >> 31;
    }
    add_up(lefts_through, own_lefts, GROUP);

    u32 lefts = lefts_through[GROUP - 1], lefts_before = lefts_through[THREAD] - own_lefts;
    if (THREAD < 2) claims[THREAD] = add_u32(&job->counts[THREAD], THREAD == 0 ? lefts : length - lefts);
    for (u32 step = 0; step < TILE_STEPS; step++) {
        u32 at = THREAD * TILE_STEPS + step, left = mine[step] >> 31;
        if (at < length) tile[left ? lefts_before : lefts + at - lefts_before] = mine[step] & 0x7FFFFFFF;
        lefts_before += left;
    }
    BARRIER();

    GLOBAL u32* to = order + (1 - job->buffer) * all_rows + job->start;
    for (u32 at = THREAD; at < length; at += GROUP) {
        to[at < lefts ? claims[0] + at : job->rows - claims[1] - (length - at)] = tile[at];
    }
}
