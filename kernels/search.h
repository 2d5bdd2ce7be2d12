// The best split of each node: one block for each job and feature, then one for each node to choose a feature.
// Candidates carry the rank in which the CPU tries them, so that ties fall the same way.

// Threads for a node. It has few bins to try, and many small blocks waste less on barriers than a few large ones.
#define SEARCHERS 64
#define SEARCHER (THREAD % SEARCHERS)
// Words that a thread subtracts at once, so that a block takes 256 bins in one go.
#define MOVES 6
// A threshold's rank is twice its bin, plus one if missing values go left. A single category's is its bin.
#define FIRST_SET_RANK 64

typedef struct {
    double gain;
    u32 rank;
    Sums left;
} Candidate;

typedef struct {
    Sums running[SEARCHERS];
    i64 keys[SEARCHERS];
    double gains[SEARCHERS];
    u32 members[SEARCHERS], ranks[SEARCHERS];
} Scratch;

FUNCTION void offer(Candidate* best, const Parent* parent, Sums left, double l2, double direction, u32 rank) {
    double gain = gain_of(parent, left, l2, direction);
    if (gain > best->gain) {
        best->gain = gain;
        best->rank = rank;
        best->left = left;
    }
}

// Leaves the best gain and its rank at index 0.
FUNCTION void find_winner(LOCAL double* gains, LOCAL u32* ranks, double gain, u32 rank) {
    gains[SEARCHER] = gain;
    ranks[SEARCHER] = rank;
    BARRIER();
    for (u32 reach = SEARCHERS / 2; reach > 0; reach /= 2) {
        if (SEARCHER < reach) {
            u32 other = SEARCHER + reach;
            if (gains[other] > gains[SEARCHER] || (gains[other] == gains[SEARCHER] && ranks[other] < ranks[SEARCHER])) {
                gains[SEARCHER] = gains[other];
                ranks[SEARCHER] = ranks[other];
            }
        }
        BARRIER();
    }
}

// Sorts the categories that have enough rows by mean gradient into `members`, and returns how many there are.
// A thread takes one category, since a feature that is split by sets has few.
FUNCTION u32 sort_categories(const Parent* parent, GLOBAL const Sums* histogram, u32 bins, LOCAL i64* keys,
                             LOCAL u32* members) {
    u32 member = ABSENT, rank = 0, count = 0;
    i64 key = 0;
    if (SEARCHER < bins) {
        Side side = side_of(parent, histogram[SEARCHER]);
        if (side.rows >= SET_SMOOTHING - 0.5) member = SEARCHER;
        key = key_of_bits(bits_of_double(side.gradient / (side.hessian + SET_SMOOTHING)));
    }
    members[SEARCHER] = member;
    keys[SEARCHER] = key;
    BARRIER();
    for (u32 other = 0; other < bins; other++) {
        if (members[other] == ABSENT) continue;
        count++;
        rank += keys[other] < key || (keys[other] == key && other < member);
    }
    BARRIER();
    if (member != ABSENT) members[rank] = member;
    BARRIER();
    return count;
}

FUNCTION u32 member_from_end(LOCAL const u32* members, u32 kept, u32 end, u32 index) {
    return members[end ? kept - 1 - index : index];
}

FUNCTION void offer_sets(Candidate* best, const Parent* parent, GLOBAL const Sums* histogram,
                         LOCAL const u32* members, u32 kept, u32 end) {
    Sums left = make_sums(0, 0, 0), last_tried = left;
    double enough = parent->rules->min_set_rows;
    for (u32 index = 0; index < (kept + 1) / 2; index++) {
        left = plus(left, histogram[member_from_end(members, kept, end, index)]);
        if (side_of(parent, minus(left, last_tried)).rows >= enough
            && side_of(parent, minus(parent->total, left)).rows >= enough) {
            last_tried = left;
            offer(best, parent, left, parent->rules->l2 + SET_L2, 0.0, FIRST_SET_RANK + end * SET_SIZE + index);
        }
    }
}

// Moves a feature's fresh bins into the smaller child's slot, and what remains of the parent's into the other's. It
// leaves zeros for the next round.
FUNCTION void subtract(GLOBAL const Job* job, u32 count, u32 bins, GLOBAL Sums* fresh, GLOBAL Sums* slots) {
    u32 side = smaller_child(job), is_root = job->is_root;
    GLOBAL i64* built = (GLOBAL i64*)fresh;
    GLOBAL i64* parent = (GLOBAL i64*)(slots + (u64)job->slots[0] * bins);
    GLOBAL i64* smaller = (GLOBAL i64*)(slots + (u64)job->slots[side] * bins);
    GLOBAL i64* larger = (GLOBAL i64*)(slots + (u64)job->slots[1 - side] * bins);
    u32 words = count * (sizeof(Sums) / sizeof(i64));
    for (u32 first = THREAD; first < words; first += MOVES * THREADS) {
        // All the reads start before any write, which could alias them.
        i64 sums[MOVES], wholes[MOVES];
        for (u32 move = 0, at = first; move < MOVES; move++, at += THREADS) {
            sums[move] = at < words ? built[at] : 0;
            wholes[move] = at < words && !is_root ? parent[at] : 0;
        }
        for (u32 move = 0, at = first; move < MOVES; move++, at += THREADS) {
            if (at >= words) continue;
            if (!is_root) larger[at] = wholes[move] - sums[move];
            smaller[at] = sums[move];
            built[at] = 0;
        }
    }
}

// A block's halves take the job's two nodes. A root has one, and what the second half finds is never read.
// `round` holds the jobs, then the rules at `rules_at`, then at `permits_at` one for each feature, for each of
// `permit_sets` nodes. That is 1 if all nodes have the same.
KERNEL(2 * SEARCHERS) search(GLOBAL const u8* round, u32 rules_at, u32 permits_at, u32 permit_sets,
                             GLOBAL const Feature* features, u32 feature_count, u32 bins, GLOBAL Sums* fresh,
                             GLOBAL Sums* slots, GLOBAL Split* candidates) {
    SHARED Scratch halves[2];
    LOCAL Scratch* scratch = halves + THREAD / SEARCHERS;
    LOCAL Sums* running = scratch->running;
    LOCAL u32* members = scratch->members;
    u32 node = BLOCK / feature_count * 2 + THREAD / SEARCHERS, pair = node * feature_count + BLOCK % feature_count;
    GLOBAL const Job* job = (GLOBAL const Job*)round + node / 2;
    GLOBAL const Rules* rules = (GLOBAL const Rules*)(round + rules_at);
    Feature feature = features[BLOCK % feature_count];
    subtract(job, feature.bins, bins, fresh + (u64)(node / 2) * bins + feature.first_bin, slots + feature.first_bin);
    GLOBAL_BARRIER();
    GLOBAL const Sums* histogram = slots + (u64)job->slots[node % 2] * bins + feature.first_bin;
    u32 rows = job->counts[node % 2];

    // Each thread owns a run of bins, and learns the total of the runs before it.
    u32 run = (feature.bins + SEARCHERS - 1) / SEARCHERS, first = SEARCHER * run;
    u32 end = least(first + run, feature.bins);
    Sums own = make_sums(0, 0, 0);
    for (u32 at = first; at < end; at++) own = plus(own, histogram[at]);
    Sums through = own;
    for (u32 reach = 1; reach < SEARCHERS; reach *= 2) {
        running[SEARCHER] = through;
        BARRIER();
        if (SEARCHER >= reach) through = plus(through, running[SEARCHER - reach]);
        BARRIER();
    }
    running[SEARCHER] = through;
    BARRIER();

    Sums total = running[SEARCHERS - 1], missing = histogram[0];
    u32 any_missing = missing.gradient != 0 || missing.hessian != 0 || missing.rows != 0;
    GLOBAL const Permit* permit = (GLOBAL const Permit*)(round + permits_at) + pair % (permit_sets * feature_count);
    u32 is_open = permit->is_open && total.hessian != 0 && (double)rows >= 2.0 * rules->min_rows;
    Parent parent;
    describe_parent(&parent, rules, total, job, node % 2);
    Candidate best;
    best.gain = 0.0;
    best.rank = ABSENT;
    best.left = make_sums(0, 0, 0);
    Sums left = minus(through, own);
    for (u32 at = first; at < end && is_open; at++) {
        left = plus(left, histogram[at]);
        if (!feature.categorical) {
            if (at < permit->bins[0] || at > permit->bins[1]) continue;
            if (any_missing) offer(&best, &parent, minus(left, missing), rules->l2, permit->direction, 2 * at);
            offer(&best, &parent, left, rules->l2, permit->direction, 2 * at + 1);
        } else {
            offer(&best, &parent, histogram[at], rules->l2, 0.0, at);
        }
    }
    u32 has_sets = is_open && feature.categorical && feature.bins > SET_MIN_BINS;
    u32 kept = sort_categories(&parent, histogram, has_sets ? feature.bins : 0, scratch->keys, members);
    // Two threads of different warps, so that they run side by side.
    if (has_sets && THREAD % (SEARCHERS / 2) == 0) offer_sets(&best, &parent, histogram, members, kept, SEARCHER != 0);

    find_winner(scratch->gains, scratch->ranks, best.gain, best.rank);
    if (scratch->gains[0] > 0.0 ? best.rank == scratch->ranks[0] : SEARCHER == 0) {
        GLOBAL Split* split = candidates + pair;
        u32 found = best.gain > 0.0, rank = best.rank;
        u32 is_set = found && feature.categorical && rank >= FIRST_SET_RANK;
        u32 set_len = is_set ? rank % SET_SIZE + 1 : found && feature.categorical, missing_left = 0;
        for (u32 index = 0; index < SET_SIZE; index++) {
            u32 member = 0;
            if (index < set_len) {
                member = is_set ? member_from_end(members, kept, (rank - FIRST_SET_RANK) / SET_SIZE, index) : rank;
                missing_left |= member == 0;
            }
            split->set[index] = (u16)member;
        }
        Sums right = minus(total, best.left);
        if (!feature.categorical) missing_left = any_missing ? rank % 2 : best.left.hessian >= right.hessian;
        split->middle = 0.0;
        if (found && permit->direction) {
            split->middle = (child_output(&parent, side_of(&parent, best.left), rules->l2)
                             + child_output(&parent, side_of(&parent, right), rules->l2)) / 2.0;
        }
        split->gain = best.gain;
        split->output = parent.output;
        split->rows = rows;
        split->feature = BLOCK % feature_count;
        split->bin = feature.categorical ? 0 : rank / 2;
        split->missing_left = missing_left;
        split->penalised = is_set;
        split->set_len = set_len;
    }
}

KERNEL(SEARCHERS) choose_feature(GLOBAL const Split* candidates, u32 feature_count, GLOBAL u32* winners) {
    SHARED double gains[SEARCHERS];
    SHARED u32 ranks[SEARCHERS];
    GLOBAL const Split* of_node = candidates + (u64)BLOCK * feature_count;
    double gain = 0.0;
    u32 best = 0;
    for (u32 feature = THREAD; feature < feature_count; feature += SEARCHERS) {
        if (of_node[feature].gain > gain) {
            gain = of_node[feature].gain;
            best = feature;
        }
    }
    find_winner(gains, ranks, gain, best);
    u32 words = sizeof(Split) / 4;
    if (THREAD < words) winners[BLOCK * words + THREAD] = ((GLOBAL const u32*)(of_node + ranks[0]))[THREAD];
}
