// Scoring. A batch has too few rows to fill a GPU, so a block's threads walk many trees for the same rows at once.
// One thread for each row then adds the leaves in the model's order, as the CPU does.

#define LINK_IDENTITY 0
#define LINK_SIGMOID 1
#define LINK_SOFTMAX 2
#define LINK_EXP 3
#define BLOCK_ROWS 32
#define TREES_AT_ONCE 64
// A block copies its rows' bins of this many inputs to local memory, where a warp's scattered reads cost the least.
#define NEAR_INPUTS 64

// A branch of a tree, which one load fetches. A negative child is the complement of a leaf's number.
typedef struct ALIGNED(16) {
    u32 input_and_flags, operand;
    i32 children[2];
} Node;

typedef struct {
    i32 start;
    u32 output;
} Root;

typedef struct {
    double constant_part;
    u32 terms[2];
} Linear;

typedef struct {
    double coefficient;
    u64 input;
} Product;

FUNCTION u32 walk(GLOBAL const Node* nodes, GLOBAL const u32* sets, i32 at, LOCAL const u32* near_bins,
                  GLOBAL const u16* row_bins, u32 rows) {
    while (at >= 0) {
        Node node = nodes[at];
        u32 input = node.input_and_flags >> 2, left;
        u32 value = input < NEAR_INPUTS ? near_bins[input * BLOCK_ROWS] : row_bins[(u64)input * rows];
        if (value == 0) left = node.input_and_flags & 1;
        else if (node.input_and_flags & 2) left = sets[node.operand + value / 32] >> (value % 32) & 1;
        else left = value <= node.operand;
        at = left ? node.children[0] : node.children[1];
    }
    return ~at;
}

// A linear leaf gives its plain value if a regressor is NaN. `Forest::leaf_value` is its twin.
FUNCTION double leaf_value(double plain, GLOBAL const Linear* leaf, GLOBAL const Product* terms,
                           GLOBAL const u8* parcel, GLOBAL const Recipe* recipes, u32 row) {
    double sum = leaf->constant_part;
    for (u32 term = leaf->terms[0]; term < leaf->terms[1]; term++) {
        double number = ((GLOBAL const double*)(parcel + recipes[terms[term].input].values))[row];
        if (number != number) return plain;
        sum += terms[term].coefficient * number;
    }
    return sum;
}

FUNCTION void apply_link(GLOBAL double* margins, u32 outputs, u32 link, double slope) {
    if (link == LINK_SIGMOID) {
        for (u32 output = 0; output < outputs; output++) margins[output] = sigmoid(slope * margins[output]);
    } else if (link == LINK_EXP) {
        for (u32 output = 0; output < outputs; output++) margins[output] = exponential(margins[output]);
    } else if (link == LINK_SOFTMAX) {
        double peak = margins[0], total = 0.0;
        for (u32 output = 1; output < outputs; output++) peak = greater(margins[output], peak);
        for (u32 output = 0; output < outputs; output++) {
            margins[output] = exponential(margins[output] - peak);
            total += margins[output];
        }
        for (u32 output = 0; output < outputs; output++) margins[output] /= total;
    }
}

// `model` starts with the intercepts. `bins` is column-major, and `results` is row-major. `linear_at` is 0 unless
// there are linear leaves, which find their regressors where `bin` did.
KERNEL(GROUP) predict(GLOBAL const u8* model, u64 roots_at, u64 nodes_at, u64 leaves_at, u64 sets_at, u64 linear_at,
                      u64 terms_at, u32 trees, u32 outputs, GLOBAL const u8* parcel, u64 first_recipe,
                      GLOBAL const u16* bins, u32 inputs, u32 rows, u32 link, double slope,
                      GLOBAL double* results) {
    SHARED double values[TREES_AT_ONCE * BLOCK_ROWS];
    SHARED u32 near_bins[NEAR_INPUTS * BLOCK_ROWS];
    GLOBAL const double* intercepts = (GLOBAL const double*)model;
    GLOBAL const Root* roots = (GLOBAL const Root*)(model + roots_at);
    GLOBAL const Node* nodes = (GLOBAL const Node*)(model + nodes_at);
    GLOBAL const double* leaves = (GLOBAL const double*)(model + leaves_at);
    GLOBAL const u32* sets = (GLOBAL const u32*)(model + sets_at);
    u32 lane = THREAD % BLOCK_ROWS, row = BLOCK * BLOCK_ROWS + lane;
    u32 adds_up = THREAD < BLOCK_ROWS && row < rows;
    GLOBAL double* margins = results + (u64)row * outputs;
    // The first margin, which is usually the only one, stays in a register.
    double first_margin = intercepts[0];
    for (u32 output = 1; adds_up && output < outputs; output++) margins[output] = intercepts[output];
    u32 near_inputs = row < rows ? least(inputs, NEAR_INPUTS) : 0;
    for (u32 input = THREAD / BLOCK_ROWS; input < near_inputs; input += GROUP / BLOCK_ROWS) {
        near_bins[input * BLOCK_ROWS + lane] = bins[(u64)input * rows + row];
    }
    BARRIER();

    for (u32 first = 0; first < trees; first += TREES_AT_ONCE) {
        u32 count = least(trees - first, TREES_AT_ONCE);
        for (u32 tree = THREAD / BLOCK_ROWS; tree < count && row < rows; tree += GROUP / BLOCK_ROWS) {
            u32 leaf = walk(nodes, sets, roots[first + tree].start, near_bins + lane, bins + row, rows);
            double value = leaves[leaf];
            if (linear_at) {
                value = leaf_value(value, (GLOBAL const Linear*)(model + linear_at) + leaf,
                                   (GLOBAL const Product*)(model + terms_at), parcel,
                                   (GLOBAL const Recipe*)(parcel + first_recipe), row);
            }
            values[tree * BLOCK_ROWS + lane] = value;
        }
        BARRIER();
        for (u32 tree = 0; adds_up && tree < count; tree++) {
            u32 output = roots[first + tree].output;
            double value = values[tree * BLOCK_ROWS + lane];
            if (output == 0) first_margin += value; else margins[output] += value;
        }
        BARRIER();
    }
    if (adds_up) {
        margins[0] = first_margin;
        apply_link(margins, outputs, link, slope);
    }
}
