// Histograms of each job's smaller child, and subtraction for its sibling.
//
// Only the device knows how large the children are, so the blocks share out the work themselves: they lay all jobs'
// rows end to end and take an equal stretch each, for one band of up to 32 features. The host launches enough blocks
// that a stretch has at most 65,535 rows, so narrow sums fit 32 bits until the flush.
//
// Local memory holds a bin's cells side by side, so each feature has a bank to itself. A thread keeps to one word of
// the row, and the threads of neighbouring rows start at different bytes of it. A warp's 32 atomics thus go to 32
// features and never conflict, however skewed the data:
//
//   thread           0   1  ...  7  |  8   9  ... 15  | ...
//   row              r0  r0      r0 |  r1  r1      r1 |
//   first feature    0   4       28 |  1   5       29 |

// Some consecutive words of a row, whose features have one width. `span` is their number rounded up to a power of
// two. `plane` is the number of cells, or 0 if they do not fit in local memory.
typedef struct {
    u32 first_word, words, span, plane;
} Band;

#define IN_FLIGHT 4
// Clearing and flushing the cells takes about as long as this many rows, so each job counts for that much more.
#define JOB_COST 1024

FUNCTION Sums narrow_sums(GLOBAL const float* derivatives, u64 row, u32 stride, float gradient_scale, float hessian_scale) {
    // The scales are powers of two, so single precision is as exact, and far faster on most GPUs.
    float hessian = stride == 2 ? derivatives[2 * row + 1] : 1.0f;
    i32 units = nearest_integer(hessian * hessian_scale);
    return make_sums(nearest_integer(derivatives[row * stride] * gradient_scale), units == 0 && hessian > 0.0f ? 1 : units, 0);
}

// Adds `rows[first..end]` to `totals`. `lanes` is the number of features in a word.
FUNCTION void accumulate(GLOBAL const u32* rows, u32 first, u32 end, Band band, GLOBAL const Word* words,
                         GLOBAL const u32* matrix, u32 row_words, GLOBAL const float* derivatives, u32 stride,
                         double gradient_scale, double hessian_scale, GLOBAL Sums* totals, LOCAL u32* cells,
                         const u32 wide, const u32 lanes, const u32 is_local) {
    const u32 lane_bits = 32 / lanes;
    u32 place = THREAD % band.span, word = band.first_word + place, turn = THREAD / band.span % lanes;
    u32 step = THREADS / band.span;
    if (place >= band.words) end = 0;
    for (u32 base = first + THREAD / band.span; base < end; base += IN_FLIGHT * step) {
        u32 row[IN_FLIGHT], packed[IN_FLIGHT];
        Sums parts[IN_FLIGHT];
        for (u32 at = 0; at < IN_FLIGHT; at++) row[at] = rows[base + at * step < end ? base + at * step : base];
        for (u32 at = 0; at < IN_FLIGHT; at++) {
            packed[at] = matrix[(u64)row[at] * row_words + word];
            parts[at] = wide ? row_sums(derivatives, row[at], stride, gradient_scale, hessian_scale)
                             : narrow_sums(derivatives, row[at], stride, (float)gradient_scale, (float)hessian_scale);
        }
        for (u32 at = 0; at < IN_FLIGHT; at++) {
            if (base + at * step >= end) continue;
            for (u32 next = 0; next < lanes; next++) {
                u32 lane = (turn + next) % lanes, value = packed[at] >> (lane * lane_bits) & ((1u << lane_bits) - 1);
                // Padding adds to cells too, which saves a branch. The flush leaves them out.
                LOCAL u32* cell = cells + (is_local ? (value * band.span + place) * lanes + lane : 0);
                if (!is_local) {
                    u32 first_bin = words[word].first_bins[lane];
                    if (first_bin != ABSENT) add_globally(totals + first_bin + value, parts[at]);
                } else if (wide) {
                    add_locally(cell, band.plane, parts[at]);
                } else {
                    add_u32(cell, (u32)parts[at].gradient);
                    add_u32(cell + band.plane, (u32)parts[at].hessian);
                }
            }
        }
    }
}

FUNCTION void flush_band(LOCAL const u32* cells, Band band, GLOBAL const Word* words, u32 lanes, GLOBAL Sums* totals,
                         const u32 wide) {
    u32 features = band.span * lanes, place = THREAD % features / lanes;
    u32 first_bin = place < band.words ? words[band.first_word + place].first_bins[THREAD % lanes] : ABSENT;
    // Cells past a feature's last bin are zero, and zeros are not added.
    for (u32 at = THREAD; at < band.plane && first_bin != ABSENT; at += THREADS) {
        Sums sums = wide ? wide_cell(cells + at, band.plane) : make_sums((i32)cells[at], cells[band.plane + at], 0);
        add_globally(totals + first_bin + at / features, sums);
    }
}

// The next job from `*job` on that has rows in the stretch from `low` to `high`, where `*start` is that job's place.
FUNCTION u32 find_work(GLOBAL const Job* jobs, u32 job_count, u32 low, u32 high, u32* job, u32* start, u32* first, u32* end) {
    for (; *job < job_count && *start < high; ++*job) {
        u32 from = *start, count = jobs[*job].counts[smaller_child(jobs + *job)];
        *start += count + JOB_COST;
        *first = low > from ? low - from : 0;
        *end = high - from < count ? high - from : count;
        if (*first < *end) return 1;
    }
    return 0;
}

FUNCTION void histograms(GLOBAL const Job* jobs, u32 job_count, GLOBAL const Band* bands, u32 band_count,
                         GLOBAL const Word* words, GLOBAL const u32* matrix, u32 row_words, GLOBAL const u32* order,
                         u64 all_rows, GLOBAL const float* derivatives, u32 stride, double gradient_scale,
                         double hessian_scale, u32 bins, GLOBAL Sums* fresh, LOCAL u32* cells, const u32 wide) {
    Band band = bands[BLOCK % band_count];
    u32 lanes = 4 / words[band.first_word].width;
    u32 total = 0, stretches = BLOCKS / band_count;
    for (u32 job = 0; job < job_count; job++) total += jobs[job].counts[smaller_child(jobs + job)] + JOB_COST;
    u32 stretch = (total + stretches - 1) / stretches;
    if (stretch < JOB_COST) stretch = JOB_COST;
    u32 low = BLOCK / band_count * stretch, start = 0, first, end;
    for (u32 index = 0; find_work(jobs, job_count, low, low + stretch, &index, &start, &first, &end); index++) {
        GLOBAL const Job* job = jobs + index;
        GLOBAL const u32* rows = order + (1 - job->buffer) * all_rows + job->start + smaller_child(job) * job->counts[0];
        GLOBAL Sums* totals = fresh + (u64)index * bins;
        clear_cells(cells, (wide ? WIDE_PLANES : 2) * band.plane);
        BARRIER();
#define ACCUMULATE(lanes, is_local)                                                                                   \
    accumulate(rows, first, end, band, words, matrix, row_words, derivatives, stride, gradient_scale, hessian_scale, \
               totals, cells, wide, lanes, is_local)
        if (!band.plane) ACCUMULATE(lanes, 0); else if (lanes == 4) ACCUMULATE(4, 1); else ACCUMULATE(2, 1);
        BARRIER();
        flush_band(cells, band, words, lanes, totals, wide);
        BARRIER();
    }
}

#define HISTOGRAM_KERNEL(name, wide)                                                                                  \
    KERNEL(MOST_THREADS) name(GLOBAL const Job* jobs, u32 job_count, GLOBAL const Band* bands, u32 band_count,        \
                              GLOBAL const Word* words, GLOBAL const u32* matrix, u32 row_words,                      \
                              GLOBAL const u32* order, u64 all_rows, GLOBAL const float* derivatives, u32 output,     \
                              u32 stride, double gradient_scale, double hessian_scale, u32 bins,                      \
                              GLOBAL Sums* fresh DYNAMIC_PARAMETER(cells)) {                                          \
        DYNAMIC_SHARED(cells);                                                                                        \
        histograms(jobs, job_count, bands, band_count, words, matrix, row_words, order, all_rows,                     \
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
