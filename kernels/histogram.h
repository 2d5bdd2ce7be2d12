// Histograms of each job's smaller child, and subtraction for its sibling.
//
// A block takes a share of the child's rows and a band of features whose bins fit in local memory. A thread keeps to
// one word of the row, so neighbouring threads read one row together and add to different features:
//
//   thread   0   1   2  |  3   4   5  | ...
//   row      r0  r0  r0 |  r1  r1  r1 |
//   word     w0  w1  w2 |  w0  w1  w2 |
//
// The host gives a block at most 65,535 rows, so that narrow sums fit 32 bits until the flush.

// Some consecutive words of a row. `plane` is the number of their bins, or 0 if those do not fit in local memory.
typedef struct {
    u32 first_word, words, first_bin, plane;
} Band;

#define IN_FLIGHT 4

FUNCTION void accumulate(GLOBAL const Job* jobs, u32 job_count, GLOBAL const Band* bands, u32 band_count,
                         GLOBAL const Word* words, GLOBAL const u32* matrix, u32 row_words, GLOBAL const u32* order,
                         u64 all_rows, GLOBAL const float* derivatives, u32 stride, double gradient_scale,
                         double hessian_scale, u32 bins, GLOBAL Sums* fresh, LOCAL u32* cells, const u32 wide) {
    u32 block = BLOCK / band_count;
    u32 job_index = job_of_block(jobs, job_count, HISTOGRAM_STAGE, block);
    GLOBAL const Job* job = jobs + job_index;
    Band band = bands[BLOCK % band_count];
    u32 side = smaller_child(job);
    u32 count = job->counts[side];
    // The host sized the launch for half the parent's rows. Blocks beyond what the child needs have nothing to do.
    u32 share = (count + job->histogram_blocks - 1) / job->histogram_blocks;
    if (share < 1024) share = 1024;
    u32 first = (block - job->first_blocks[HISTOGRAM_STAGE]) * share;
    u32 end = first + share < count ? first + share : count;
    u32 plane = first < end ? band.plane : 0;
    GLOBAL const u32* rows = order + (1 - job->buffer) * all_rows + job->start + (side ? job->counts[0] : 0);
    GLOBAL Sums* totals = fresh + (u64)job_index * bins + band.first_bin;
    clear_cells(cells, (wide ? WIDE_PLANES : 2) * plane);
    BARRIER();

    u32 word = band.first_word + THREAD % band.words, lane_bits = 8 * words[word].width, starts[4];
    for (u32 lane = 0; lane < 4; lane++) {
        u32 start = words[word].first_bins[lane];
        starts[lane] = start == ABSENT ? ABSENT : start - band.first_bin;
    }
    u32 step = THREADS / band.words;
    if (THREAD >= step * band.words) end = 0;
    for (u32 base = first + THREAD / band.words; base < end; base += IN_FLIGHT * step) {
        u32 row[IN_FLIGHT], packed[IN_FLIGHT];
        Sums parts[IN_FLIGHT];
        for (u32 turn = 0; turn < IN_FLIGHT; turn++) row[turn] = rows[base + turn * step < end ? base + turn * step : base];
        for (u32 turn = 0; turn < IN_FLIGHT; turn++) {
            packed[turn] = matrix[(u64)row[turn] * row_words + word];
            if (wide) {
                parts[turn] = row_sums(derivatives, row[turn], stride, gradient_scale, hessian_scale);
            } else {
                // The scales are powers of two, so single precision is as exact, and far faster on most GPUs.
                float hessian = stride == 2 ? derivatives[2 * (u64)row[turn] + 1] : 1.0f;
                i32 units = nearest_integer(hessian * (float)hessian_scale);
                i32 gradient = nearest_integer(derivatives[(u64)row[turn] * stride] * (float)gradient_scale);
                parts[turn] = make_sums(gradient, units == 0 && hessian > 0.0f ? 1 : units, 0);
            }
        }
        for (u32 turn = 0; turn < IN_FLIGHT; turn++) {
            if (base + turn * step >= end) continue;
            for (u32 lane = 0; lane < 4; lane++) {
                if (starts[lane] == ABSENT) continue;
                u32 at = starts[lane] + (packed[turn] >> (lane * lane_bits) & ((1u << lane_bits) - 1));
                if (!plane) {
                    add_globally(totals + at, parts[turn]);
                } else if (wide) {
                    add_locally(cells + at, plane, parts[turn]);
                } else {
                    add_u32(cells + at, (u32)parts[turn].gradient);
                    add_u32(cells + plane + at, (u32)parts[turn].hessian);
                }
            }
        }
    }
    BARRIER();

    if (wide) {
        flush_wide(cells, plane, totals);
    } else {
        for (u32 at = THREAD; at < plane; at += THREADS) {
            add_globally(totals + at, make_sums((i32)cells[at], cells[plane + at], 0));
        }
    }
}

#define HISTOGRAM_KERNEL(name, wide)                                                                                  \
    KERNEL(MOST_THREADS) name(GLOBAL const Job* jobs, u32 job_count, GLOBAL const Band* bands, u32 band_count,        \
                              GLOBAL const Word* words, GLOBAL const u32* matrix, u32 row_words,                      \
                              GLOBAL const u32* order, u64 all_rows, GLOBAL const float* derivatives, u32 output,     \
                              u32 stride, double gradient_scale, double hessian_scale, u32 bins,                      \
                              GLOBAL Sums* fresh DYNAMIC_PARAMETER(cells)) {                                          \
        DYNAMIC_SHARED(cells);                                                                                        \
        accumulate(jobs, job_count, bands, band_count, words, matrix, row_words, order, all_rows,                     \
                   derivatives + output * all_rows * stride, stride, gradient_scale, hessian_scale, bins, fresh,      \
                   cells, wide);                                                                                      \
    }

HISTOGRAM_KERNEL(narrow_histograms, 0)
HISTOGRAM_KERNEL(wide_histograms, 1)

// Moves the fresh histograms into the children's slots, and leaves zeros for the next round.
KERNEL(GROUP) subtract(GLOBAL const Job* jobs, u32 job_count, u32 bins, GLOBAL Sums* fresh, GLOBAL Sums* slots) {
    GLOBAL const Job* job = jobs + BLOCK % job_count;
    u32 at = BLOCK / job_count * GROUP + THREAD, side = smaller_child(job);
    if (at >= bins) return;
    GLOBAL Sums* built = fresh + (u64)(BLOCK % job_count) * bins + at;
    if (!job->is_root) slots[(u64)job->slots[1 - side] * bins + at] = minus(slots[(u64)job->slots[0] * bins + at], *built);
    slots[(u64)job->slots[side] * bins + at] = *built;
    *built = make_sums(0, 0, 0);
}
