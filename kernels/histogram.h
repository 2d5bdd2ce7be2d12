// Histograms of each job's smaller child.
//
// Only the device knows how large the children are, so the blocks share out the work themselves: they lay all jobs'
// rows end to end and take an equal stretch each, for one band of up to 32 features.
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
// Each job counts for this many rows more: an estimate of what clearing and flushing its cells costs.
#define JOB_COST 2048
// The most rows whose narrow sums fit 32 bits: `NARROW_ROWS` in src/objective/fixed.rs.
#define NARROW_ROWS 65535
// Neighbouring threads flush this many bins of one feature, whose totals share a cache line.
#define FLUSH_RUN 4

// Adds `rows[first..end]` to the cells, or if there are none to `totals`. `lanes` is the number of features in a word.
FUNCTION void accumulate(GLOBAL const u32* rows, u32 first, u32 end, Band band, GLOBAL const Word* words,
                         GLOBAL const u32* matrix, u32 row_words, GLOBAL const float* derivatives, u32 stride,
                         double gradient_scale, double hessian_scale, GLOBAL const u32* stamps, u32 stamp_stride,
                         GLOBAL Sums* totals, LOCAL u32* cells, const u32 wide, const u32 lanes, const u32 is_local) {
    const u32 lane_bits = 32 / lanes;
    u32 place = THREAD % band.span, word = band.first_word + place, turn = THREAD / band.span % lanes;
    u32 step = THREADS / band.span, base = first + THREAD / band.span, row[IN_FLIGHT];
    if (place >= band.words || base >= end) return;
    for (u32 at = 0; at < IN_FLIGHT; at++) row[at] = rows[least(base + at * step, end - 1)];
    for (; base < end; base += IN_FLIGHT * step) {
        u32 packed[IN_FLIGHT], stamp[IN_FLIGHT];
        Sums parts[IN_FLIGHT];
        for (u32 at = 0; at < IN_FLIGHT; at++) {
            packed[at] = matrix[(u64)row[at] * row_words + word];
            if (wide) parts[at] = row_sums(derivatives, row[at], stride, gradient_scale, hessian_scale);
            else stamp[at] = stamps[(u64)row[at] * stamp_stride];
        }
        for (u32 at = 0; at < IN_FLIGHT; at++) row[at] = rows[least(base + (IN_FLIGHT + at) * step, end - 1)];
        for (u32 at = 0; at < IN_FLIGHT; at++) {
            if (base + at * step >= end) continue;
            Sums part = wide ? parts[at] : read_stamp(stamp[at]);
            if (!wide && stamp[at] == NO_STAMP) {
                part = narrow_sums(derivatives, rows[base + at * step], stride, gradient_scale, hessian_scale);
            }
            for (u32 next = 0; next < lanes; next++) {
                u32 lane = (turn + next) % lanes, value = packed[at] >> (lane * lane_bits) & ((1u << lane_bits) - 1);
                // Padding adds to cells too, which saves a branch. The flush leaves them out.
                LOCAL u32* cell = cells + (is_local ? value * (band.span * lanes) + (place * lanes + lane) : 0);
                if (!is_local) {
                    u32 first_bin = words[word].first_bins[lane];
                    if (first_bin != ABSENT) add_globally(totals + first_bin + value, part);
                } else if (wide) {
                    add_locally(cell, band.plane, part);
                } else {
                    add_u32(cell, (u32)part.gradient);
                    add_u32(cell + band.plane, (u32)part.hessian);
                }
            }
        }
    }
}

// Cells past a feature's last bin are zero, and zeros are not added.
FUNCTION void flush_band(LOCAL const u32* cells, Band band, GLOBAL const Word* words, u32 lanes, GLOBAL Sums* totals,
                         const u32 wide) {
    const u32 parts = wide ? 1 : 2;
    u32 features = band.span * lanes, part = THREAD % parts, run = THREAD / (parts * FLUSH_RUN), feature = run % features;
    u32 first_bin = feature / lanes < band.words ? words[band.first_word + feature / lanes].first_bins[feature % lanes] : ABSENT;
    if (first_bin == ABSENT) return;
    u32 step = THREADS / parts / features;
    for (u32 bin = run / features * FLUSH_RUN + THREAD / parts % FLUSH_RUN; bin * features < band.plane; bin += step) {
        LOCAL const u32* cell = cells + part * band.plane + bin * features + feature;
        GLOBAL Sums* total = totals + first_bin + bin;
        if (wide) add_globally(total, wide_cell(cell, band.plane));
        else if (*cell) add_u64(part ? &total->hessian : &total->gradient, part ? (i64)*cell : (i64)(i32)*cell);
    }
}

// There are at most `GROUP` jobs, and `cells` has room for a word for each.
FUNCTION void histograms(GLOBAL const Job* jobs, u32 job_count, GLOBAL const Band* bands, u32 band_count,
                         GLOBAL const Word* words, GLOBAL const u32* matrix, u32 row_words, GLOBAL const u32* order,
                         u64 all_rows, GLOBAL const float* derivatives, u32 stride, double gradient_scale,
                         double hessian_scale, GLOBAL const u32* stamps, u32 stamp_stride, u32 bins, GLOBAL Sums* fresh,
                         LOCAL u32* cells, const u32 wide) {
    add_up(cells, THREAD < job_count ? jobs[THREAD].counts[smaller_child(jobs + THREAD)] + JOB_COST : 0, job_count);
    u32 total = cells[job_count - 1], stretches = BLOCKS / band_count;
    u32 stretch = total / stretches < JOB_COST ? JOB_COST : total / stretches + 1;
    u32 at = BLOCK / band_count * stretch, limit = least(at + stretch, total), index = 0;
    for (u32 reach = GROUP / 2; reach > 0; reach /= 2) {
        if (index + reach < job_count && cells[index + reach - 1] <= at) index += reach;
    }
    u32 start = index ? cells[index - 1] : 0;
    Band whole = bands[BLOCK % band_count];
    u32 lanes = 4 / words[whole.first_word].width;
    while (at < limit) {
        GLOBAL const Job* job = jobs + index;
        u32 side = smaller_child(job), count = job->counts[side];
        GLOBAL const u32* rows = order + (1 - job->buffer) * all_rows + job->start + side * job->counts[0];
        GLOBAL Sums* totals = fresh + (u64)index * bins;
        u32 first = at - start, end = least(least(count, limit - start), first + NARROW_ROWS);
        Band band = whole;
        if (first >= end) band.plane = 0;
        BARRIER();
        clear_cells(cells, (wide ? WIDE_PLANES : 2) * band.plane);
        BARRIER();
#define ACCUMULATE(lanes, is_local)                                                                                  \
    accumulate(rows, first, end, band, words, matrix, row_words, derivatives, stride, gradient_scale, hessian_scale, \
               stamps, stamp_stride, totals, cells, wide, lanes, is_local)
        if (!band.plane) ACCUMULATE(lanes, 0); else if (lanes == 4) ACCUMULATE(4, 1); else ACCUMULATE(2, 1);
        BARRIER();
        flush_band(cells, band, words, lanes, totals, wide);
        at = start + end;
        if (end == count) {
            start = at += JOB_COST;
            index++;
        }
    }
}

#define HISTOGRAM_KERNEL(name, wide)                                                                                  \
    KERNEL(MOST_THREADS) name(GLOBAL const Job* jobs, u32 job_count, GLOBAL const Band* bands, u32 band_count,        \
                              GLOBAL const Word* words, GLOBAL const u32* matrix, u32 row_words,                      \
                              GLOBAL const u32* order, u64 all_rows, GLOBAL const float* derivatives, u32 output,     \
                              u32 stride, double gradient_scale, double hessian_scale, GLOBAL const u32* stamps,      \
                              u32 stamp_stride, u32 bins, GLOBAL Sums* fresh DYNAMIC_PARAMETER(cells)) {              \
        DYNAMIC_SHARED(cells);                                                                                        \
        histograms(jobs, job_count, bands, band_count, words, matrix, row_words, order, all_rows,                     \
                   derivatives + output * all_rows * stride, stride, gradient_scale, hessian_scale,                   \
                   stamps + stamp_stride - 1, stamp_stride, bins, fresh, cells, wide);                                \
    }

HISTOGRAM_KERNEL(narrow_histograms, 0)
HISTOGRAM_KERNEL(wide_histograms, 1)
