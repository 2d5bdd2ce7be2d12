// What a split gains. src/device/split.rs and `Node` in src/device/cpu/search.rs explain the formulas.

#define SET_L2 10.0
#define SET_SMOOTHING 10.0
#define SET_MIN_BINS 5

typedef struct {
    double gradient_unit, hessian_unit, l1, l2, max_step, smoothing, min_rows, min_hessian, min_gain, min_set_rows;
    u32 wide, plain;
} Rules;

typedef struct {
    u16 is_open;
    short direction;
    u16 bins[2];
} Permit;

typedef struct {
    double gradient, hessian, rows;
} Side;

typedef struct {
    GLOBAL const Rules* rules;
    Sums total;
    double rows_per_hessian, least, greatest, output, score, gain_floor;
} Parent;

FUNCTION double shrunk(GLOBAL const Rules* rules, double gradient) {
    return gradient - lesser(greater(gradient, -rules->l1), rules->l1);
}

FUNCTION double unsmoothed_output(GLOBAL const Rules* rules, Side side, double l2) {
    return lesser(greater(-shrunk(rules, side.gradient) / (side.hessian + l2), -rules->max_step), rules->max_step);
}

FUNCTION double output_of(GLOBAL const Rules* rules, Side side, double l2, double parent_output) {
    double own = unsmoothed_output(rules, side, l2), smoothing = rules->smoothing;
    return smoothing > 0.0 ? (own * side.rows + parent_output * smoothing) / (side.rows + smoothing) : own;
}

FUNCTION double score_of(GLOBAL const Rules* rules, Side side, double l2, double output) {
    return -(2.0 * shrunk(rules, side.gradient) + (side.hessian + l2) * output) * output;
}

FUNCTION Side side_of(const Parent* parent, Sums sums) {
    Side side;
    side.gradient = (double)sums.gradient * parent->rules->gradient_unit;
    side.hessian = (double)sums.hessian * parent->rules->hessian_unit;
    side.rows = parent->rules->wide ? (double)sums.rows : (double)sums.hessian * parent->rows_per_hessian;
    return side;
}

FUNCTION double bounded(const Parent* parent, double output) {
    return lesser(greater(output, parent->least), parent->greatest);
}

FUNCTION double child_output(const Parent* parent, Side side, double l2) {
    return bounded(parent, output_of(parent->rules, side, l2, parent->output));
}

FUNCTION void describe_parent(Parent* parent, GLOBAL const Rules* rules, Sums total, GLOBAL const Job* job, u32 child) {
    u32 rows = job->counts[child];
    parent->least = job->bounds[child][0];
    parent->greatest = job->bounds[child][1];
    parent->rules = rules;
    parent->total = total;
    parent->rows_per_hessian = (double)rows / (double)total.hessian;
    Side whole = side_of(parent, total);
    parent->output = job->is_root ? unsmoothed_output(rules, whole, rules->l2)
                                  : bounded(parent, output_of(rules, whole, rules->l2, job->split.output));
    parent->score = score_of(rules, whole, rules->l2, parent->output);
    parent->gain_floor = rules->min_gain + 1e-13 * greater(parent->score, -parent->score);
}

FUNCTION u32 allows(GLOBAL const Rules* rules, Side side) {
    return side.rows >= rules->min_rows && side.hessian >= rules->min_hessian;
}

// Zero if the split is not allowed.
FUNCTION double gain_of(const Parent* parent, Sums left_sums, double l2, double direction) {
    GLOBAL const Rules* rules = parent->rules;
    Side left = side_of(parent, left_sums), right = side_of(parent, minus(parent->total, left_sums));
    if (!allows(rules, left) || !allows(rules, right)) return 0.0;
    double score;
    if (rules->plain) {
        double a = left.hessian + l2, b = right.hessian + l2;
        score = (left.gradient * left.gradient * b + right.gradient * right.gradient * a) / (a * b);
    } else {
        double a = child_output(parent, left, l2), b = child_output(parent, right, l2);
        if (!(direction * (b - a) >= 0.0)) return 0.0;
        score = score_of(rules, left, l2, a) + score_of(rules, right, l2, b);
    }
    double gain = score - parent->score;
    return gain > parent->gain_floor ? gain : 0.0;
}
