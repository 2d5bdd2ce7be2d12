// LambdaRank in three steps: rank each query's rows, add up each row's pairs, and damp each query.
// src/objective/ranking.rs explains the formulas. `queries` starts with the row numbers, query after query.

#define TOP_RANKS 30

// The start of the query that holds a position. The next query's start follows it.
FUNCTION GLOBAL const u32* query_at(GLOBAL const u8* queries, u64 starts_at, u32 count, u64 position) {
    GLOBAL const u32* starts = (GLOBAL const u32*)(queries + starts_at);
    u32 low = 0, high = count;
    while (high - low > 1) {
        u32 middle = (low + high) / 2;
        if (starts[middle] <= position) low = middle; else high = middle;
    }
    return starts + low;
}

// Scores are compared by key, so that the ranks are a permutation whatever they hold.
KERNEL(GROUP) rank_rows(GLOBAL const u8* queries, u64 starts_at, u32 count, GLOBAL const double* scores, u64 rows,
                        GLOBAL u32* ranked) {
    GLOBAL const u32* members = (GLOBAL const u32*)queries;
    FOR_EACH(position, rows) {
        GLOBAL const u32* query = query_at(queries, starts_at, count, position);
        i64 own = key_of_bits(bits_of_double(scores[members[position]]));
        u32 place = query[0];
        for (u32 other = query[0]; other < query[1]; other++) {
            i64 key = key_of_bits(bits_of_double(scores[members[other]]));
            place += key > own || (key == own && other < position);
        }
        ranked[place] = members[position];
    }
}

// `pulls` gets a gradient, a hessian and a pull for each position of `ranked`.
KERNEL(GROUP) rank_pairs(GLOBAL const u8* queries, u64 starts_at, u64 gains_at, u64 discounts_at, u32 count,
                         GLOBAL const double* scores, GLOBAL const u32* ranked, u64 rows, double slope,
                         GLOBAL double* pulls) {
    GLOBAL const double* gains = (GLOBAL const double*)(queries + gains_at);
    GLOBAL const double* discounts = (GLOBAL const double*)(queries + discounts_at);
    FOR_EACH(position, rows) {
        GLOBAL const u32* query = query_at(queries, starts_at, count, position);
        GLOBAL const u32* by_rank = ranked + query[0];
        u32 own = (u32)position - query[0], size = query[1] - query[0];
        u32 scores_differ = scores[by_rank[0]] != scores[by_rank[size - 1]];
        double gradient = 0.0, hessian = 0.0, total = 0.0;
        for (u32 other = 0; other < (own < TOP_RANKS ? size : TOP_RANKS); other++) {
            if (other == own) continue;
            u32 high = other < own ? other : own, low = other < own ? own : other;
            double score_lead = scores[by_rank[high]] - scores[by_rank[low]];
            double gain_lead = gains[by_rank[high]] - gains[by_rank[low]];
            double side = gain_lead > 0.0 ? 1.0 : -1.0, apart = scores_differ ? 0.01 + score_lead : 1.0;
            double miss = sigmoid(-slope * side * score_lead);
            double pull = side * gain_lead * (discounts[high] - discounts[low]) / apart * slope * miss;
            gradient = own == low ? gradient + side * pull : gradient - side * pull;
            hessian += pull * slope * (1.0 - miss);
            total += pull;
        }
        pulls[3 * position] = gradient;
        pulls[3 * position + 1] = hessian;
        pulls[3 * position + 2] = total;
    }
}

KERNEL(GROUP) rank_gradients(GLOBAL const u8* queries, u64 starts_at, u32 count, GLOBAL const u32* ranked,
                             GLOBAL const double* pulls, GLOBAL const double* weights, double gradient_scale,
                             double hessian_scale, GLOBAL float* derivatives) {
    GLOBAL const u32* starts = (GLOBAL const u32*)(queries + starts_at);
    FOR_EACH(query, count) {
        double total = 0.0;
        for (u64 at = starts[query]; at < starts[query + 1]; at++) total += pulls[3 * at + 2];
        double factor = total > 1e-9 ? logarithm(1.0 + total) / total * 1.4426950408889634 : 1.4426950408889634;
        for (u64 at = starts[query]; at < starts[query + 1]; at++) {
            u64 row = ranked[at];
            double weight = weights ? weights[row] : 1.0;
            derivatives[2 * row] = stored(pulls[3 * at] * factor * weight * gradient_scale);
            derivatives[2 * row + 1] = stored(pulls[3 * at + 1] * factor * weight * hessian_scale);
        }
    }
}
