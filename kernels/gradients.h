// The initial score, and each round's gradients. Scores and derivatives are stored output after output.
// Labels are doubles, or class numbers of 1 or 16 bits.

#define LOSS_LOGISTIC 0
#define LOSS_SOFTMAX 1
#define LOSS_SQUARED 2
#define LOSS_ABSOLUTE 3
#define LOSS_HUBER 4
#define LOSS_QUANTILE 5
#define LOSS_POISSON 6
#define LOSS_GAMMA 7
#define LOSS_TWEEDIE 8
#define LOSS_CROSS_ENTROPY 9

typedef struct {
    double positive, negative_weight, positive_weight;
} LogisticOutput;

typedef struct {
    u64 exponent_sum;
    u32 nonzero, max_exponent;
} Magnitudes;

FUNCTION u32 class_of(GLOBAL const u8* labels, u32 label_bits, u64 row) {
    return label_bits == 1 ? labels[row / 8] >> (row % 8) & 1 : ((GLOBAL const u16*)labels)[row];
}

// For each class, the weights go in `gradient` and the weighted labels in `hessian`. `plane` is the number of
// classes, or 0 if their sums do not fit in local memory.
KERNEL(MOST_THREADS) label_sums(GLOBAL const u8* labels, u32 label_bits, GLOBAL const double* weights, u64 rows,
                                double origin, double weight_scale, double label_scale, u32 plane,
                                GLOBAL Sums* totals DYNAMIC_PARAMETER(cells)) {
    DYNAMIC_SHARED(cells);
    clear_cells(cells, WIDE_PLANES * plane);
    BARRIER();
    FOR_EACH(row, rows) {
        double weight = weights ? weights[row] : 1.0;
        double value = label_bits == 64 ? ((GLOBAL const double*)labels)[row] : 0.0;
        u32 at = label_bits == 64 ? 0 : class_of(labels, label_bits, row);
        Sums part = make_sums(quantise(weight, weight_scale), quantise(weight * (value - origin), label_scale), 1);
        if (plane) add_locally(cells + at, plane, part); else add_globally(totals + at, part);
    }
    BARRIER();
    flush_wide(cells, plane, totals);
}

KERNEL(GROUP) start_scores(GLOBAL const double* intercepts, GLOBAL const double* given, u64 rows, u32 outputs,
                           GLOBAL double* scores) {
    FOR_EACH(row, rows) {
        for (u32 output = 0; output < outputs; output++) {
            scores[output * rows + row] = given ? given[row * outputs + output] + intercepts[output] : intercepts[output];
        }
    }
}

FUNCTION float stored(double derivative) {
    return greater(derivative, -derivative) < 1e-30 ? 0.0f : (float)derivative;
}

// `Pointwise::derivatives` in src/objective/loss.rs. Returns the gradient.
FUNCTION double pointwise(u32 loss, double shape, double score, double label, double* hessian) {
    double excess = score - label;
    *hessian = 1.0;
    if (loss == LOSS_SQUARED) return excess;
    if (loss == LOSS_ABSOLUTE) return excess > 0.0 ? 1.0 : excess < 0.0 ? -1.0 : 0.0;
    if (loss == LOSS_HUBER) return lesser(greater(excess, -shape), shape);
    if (loss == LOSS_QUANTILE) return excess >= 0.0 ? 1.0 - shape : -shape;
    if (loss == LOSS_POISSON) {
        *hessian = exponential(score + 0.7);
        return exponential(score) - label;
    }
    if (loss == LOSS_GAMMA) {
        *hessian = label * exponential(-score);
        return 1.0 - *hessian;
    }
    if (loss == LOSS_TWEEDIE) {
        double seen = label * exponential((1.0 - shape) * score), expected = exponential((2.0 - shape) * score);
        *hessian = (2.0 - shape) * expected - (1.0 - shape) * seen;
        return expected - seen;
    }
    double probability = sigmoid(score);
    *hessian = probability * (1.0 - probability);
    return probability - label;
}

// `shape` is the sigmoid's slope, softmax's factor on the hessian, or a pointwise loss's parameter.
KERNEL(GROUP) gradients(GLOBAL const double* scores, GLOBAL const u8* labels, u32 label_bits,
                        GLOBAL const double* weights, GLOBAL const LogisticOutput* logistic, u64 rows, u32 outputs,
                        u32 stride, u32 loss, double shape, double gradient_scale, double hessian_scale,
                        GLOBAL float* derivatives) {
    FOR_EACH(row, rows) {
        double label = label_bits == 64 ? ((GLOBAL const double*)labels)[row] : class_of(labels, label_bits, row);
        double weight = weights ? weights[row] : 1.0;
        double peak = scores[row], total = 0.0;
        if (loss == LOSS_SOFTMAX) {
            for (u32 output = 1; output < outputs; output++) peak = greater(scores[output * rows + row], peak);
            for (u32 output = 0; output < outputs; output++) total += exponential(scores[output * rows + row] - peak);
        }
        for (u32 output = 0; output < outputs; output++) {
            u64 at = output * rows + row;
            double gradient, hessian;
            if (loss >= LOSS_SQUARED) {
                gradient = pointwise(loss, shape, scores[at], label, &hessian) * weight;
                hessian *= weight;
            } else if (loss == LOSS_LOGISTIC) {
                u32 is_positive = label == logistic[output].positive;
                double direction = is_positive ? -shape : shape;
                double side_weight = is_positive ? logistic[output].positive_weight : logistic[output].negative_weight;
                double miss = sigmoid(direction * scores[at]);
                gradient = direction * miss * (weight * side_weight);
                hessian = gradient * direction * (1.0 - miss);
            } else {
                double probability = exponential(scores[at] - peak) / total;
                gradient = (label == (double)output ? probability - 1.0 : probability) * weight;
                hessian = shape * probability * (1.0 - probability) * weight;
            }
            derivatives[at * stride] = stored(gradient * gradient_scale);
            if (stride == 2) derivatives[2 * at + 1] = stored(hessian * hessian_scale);
        }
    }
}

// Each output has an equal share of the blocks, and two results: for gradients, then for hessians.
KERNEL(GROUP) magnitudes(GLOBAL const float* derivatives, u64 rows, u32 outputs, u32 stride, GLOBAL Magnitudes* results) {
    SHARED u32 cells[6];
    clear_cells(cells, 6);
    BARRIER();
    u32 output = BLOCK % outputs;
    u32 sum = 0, nonzero = 0, peak = 0;
    // The step is even, so a thread sees only gradients or only hessians.
    for (u64 at = (u64)(BLOCK / outputs) * GROUP + THREAD; at < rows * stride; at += (u64)(BLOCKS / outputs) * GROUP) {
        u32 exponent = bits_of_float(derivatives[output * rows * stride + at]) >> 23 & 0xFF;
        sum += exponent;
        nonzero += exponent != 0;
        if (exponent > peak) peak = exponent;
    }
    LOCAL u32* mine = cells + 3 * (THREAD % stride);
    add_u32(mine, sum);
    add_u32(mine + 1, nonzero);
    max_u32(mine + 2, peak);
    BARRIER();
    if (THREAD < stride) {
        GLOBAL Magnitudes* result = results + 2 * output + THREAD;
        add_u64(&result->exponent_sum, mine[0]);
        add_u32(&result->nonzero, mine[1]);
        max_u32(&result->max_exponent, mine[2]);
    }
}
