// The two yardsticks of cycles.py.

#include <stdint.h>

// Each addition waits for the one before, so it takes one cycle. Returns how many it made.
int64_t dependent_additions(int64_t times) {
    int64_t sum = 1;
    for (int64_t time = 0; time < times; time++) {
#pragma GCC unroll 256
        for (int step = 0; step < 256; step++) {
            sum += time;
            __asm__ volatile("" : "+r"(sum));
        }
    }
    return times * 256;
}

// A load, an addition and a store for each cell, at fixed addresses in the first-level cache. Returns how many it made.
// As in a histogram, each cell is in another cache line than the last: some processors store neighbours twice as fast.
int64_t cell_updates(int64_t times) {
    static volatile int64_t cells[256][8];
    for (int64_t time = 0; time < times; time++) {
#pragma GCC unroll 256
        for (int cell = 0; cell < 256; cell++) cells[cell][0] += time;
    }
    return times * 256;
}
