// Scoring when the columns are split. A row's bits are `width` words of decisions, then `width` words that say missing.

// A thread makes one word of each vector for one row. `places` has each input's column in `bins`, or ABSENT.
KERNEL(GROUP) decide(GLOBAL const u8* model, u64 nodes_at, u64 sets_at, u32 node_count, GLOBAL const u32* places,
                     GLOBAL const u16* bins, u32 rows, u32 width, GLOBAL u32* bits) {
    GLOBAL const Node* nodes = (GLOBAL const Node*)(model + nodes_at);
    GLOBAL const u32* sets = (GLOBAL const u32*)(model + sets_at);
    u32 row = BLOCK / width * GROUP + THREAD, word = BLOCK % width, lefts = 0, presents = 0;
    if (row >= rows) return;
    for (u32 bit = 0; bit < 32 && 32 * word + bit < node_count; bit++) {
        Node node = nodes[32 * word + bit];
        u32 place = places[node.input_and_flags >> 2];
        u32 value = place == ABSENT ? 0 : bins[(u64)place * rows + row];
        if (value == 0) continue;
        u32 left = node.input_and_flags & 2 ? sets[node.operand + value / 32] >> (value % 32) & 1 : value <= node.operand;
        lefts |= left << bit;
        presents |= 1u << bit;
    }
    bits[(u64)row * 2 * width + word] = lefts;
    bits[(u64)row * 2 * width + width + word] = ~presents;
}

// A thread walks every tree for one row.
KERNEL(GROUP) predict_decided(GLOBAL const u8* model, u64 roots_at, u64 nodes_at, u64 leaves_at, u32 trees, u32 outputs,
                              GLOBAL const u32* bits, u32 rows, u32 width, u32 link, double slope,
                              GLOBAL double* results) {
    GLOBAL const Root* roots = (GLOBAL const Root*)(model + roots_at);
    GLOBAL const Node* nodes = (GLOBAL const Node*)(model + nodes_at);
    GLOBAL const double* leaves = (GLOBAL const double*)(model + leaves_at);
    u32 row = BLOCK * GROUP + THREAD;
    if (row >= rows) return;
    GLOBAL const u32* decisions = bits + (u64)row * 2 * width;
    GLOBAL double* margins = results + (u64)row * outputs;
    for (u32 output = 0; output < outputs; output++) margins[output] = ((GLOBAL const double*)model)[output];
    for (u32 tree = 0; tree < trees; tree++) {
        i32 at = roots[tree].start;
        while (at >= 0) {
            Node node = nodes[at];
            u32 is_missing = decisions[width + at / 32] >> (at % 32) & 1;
            u32 left = (is_missing ? node.input_and_flags : decisions[at / 32] >> (at % 32)) & 1;
            at = left ? node.children[0] : node.children[1];
        }
        margins[roots[tree].output] += leaves[~at];
    }
    apply_link(margins, outputs, link, slope);
}
