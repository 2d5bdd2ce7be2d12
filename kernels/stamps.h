// A stamp is a row's narrow gradient and hessian in one word. A tree's root makes them, and its histograms read them:
// scattered reads of memory set their pace, and a stamp takes less of it than two floats do.

// For a row whose numbers round to the very end of their range, and so need a 17th bit.
#define NO_STAMP 0x80000000u

// The scales are powers of two, so single precision is as exact, and far faster on most GPUs.
FUNCTION Sums narrow_sums(GLOBAL const float* derivatives, u64 row, u32 stride, float gradient_scale,
                          float hessian_scale) {
    float gradient = derivatives[row * stride], hessian = stride == 2 ? derivatives[2 * row + 1] : 1.0f;
    i32 units = nearest_integer(hessian * hessian_scale);
    return make_sums(nearest_integer(gradient * gradient_scale), units == 0 && hessian > 0.0f ? 1 : units, 0);
}

FUNCTION u32 stamp_of(Sums row) {
    u32 fits = row.gradient > -32768 && row.gradient < 32768 && row.hessian < 65536;
    return fits ? (u32)row.gradient << 16 | (u32)row.hessian : NO_STAMP;
}

FUNCTION Sums read_stamp(u32 stamp) { return make_sums((i32)stamp >> 16, stamp & 0xFFFF, 0); }
