// The weighted sum of the inner products of pairs or triples of each row's field vectors.
//
// Interactions that differ only in their last field form a run. The last fields of a run are weighted and added up
// first, and the sum is then multiplied once by the fields that they share.

namespace interactions {

struct Arguments {
    Size batch, fields, dim, order, runs, threads;
    const float* x;              // (batch, fields, dim)
    const float* weights;        // (interactions), sorted by run.
    const Size* last_fields;     // (interactions)
    const Size* run_ends;        // (runs): the number of the interaction after each run's last.
    const Size* shared_fields;   // (runs, order - 1)
    float* sums;                 // (batch)
};

// Several rows are summed side by side, so that their chains of additions overlap.
constexpr Size kRowsAtOnce = 8;
// One vector of one field, for all of these rows.
constexpr Size kFieldSize = kRowsAtOnce * kLanes;

// From (rows, fields, dim) to (vectors of a field, fields, rows, lanes). It leaves the zeros that fill a last vector.
INLINE void interleave_rows(const Arguments& a, Size top, Size rows, float* interleaved) {
    for (Size row = 0; row < rows; ++row) {
        for (Size field = 0; field < a.fields; ++field) {
            const float* from = a.x + ((top + row) * a.fields + field) * a.dim;
            float* to = interleaved + field * kFieldSize + row * kLanes;
            for (Size d = 0; d < a.dim; d += kLanes) {
                copy(to + d * a.fields * kRowsAtOnce, from + d, std::min(kLanes, a.dim - d));
            }
        }
    }
}

// Adds all runs to `totals`, for one vector of each field.
INLINE void add_runs(const Arguments& a, const float* fields, Vector (&totals)[kRowsAtOnce]) {
    Size interaction = 0;
    for (Size run = 0; run < a.runs; ++run) {
        Vector sums[kRowsAtOnce] = {};
        for (; interaction < a.run_ends[run]; ++interaction) {
            const float* last = fields + a.last_fields[interaction] * kFieldSize;
            const float weight = a.weights[interaction];
            UNROLLED for (int row = 0; row < kRowsAtOnce; ++row) sums[row] += weight * load(last + row * kLanes);
        }
        for (Size i = 0; i < a.order - 1; ++i) {
            const float* shared = fields + a.shared_fields[run * (a.order - 1) + i] * kFieldSize;
            UNROLLED for (int row = 0; row < kRowsAtOnce; ++row) sums[row] *= load(shared + row * kLanes);
        }
        UNROLLED for (int row = 0; row < kRowsAtOnce; ++row) totals[row] += sums[row];
    }
}

inline void sum_rows(const Arguments& a, Size top, float* interleaved) {
    const Size rows = std::min(kRowsAtOnce, a.batch - top);
    interleave_rows(a, top, rows, interleaved);
    Vector totals[kRowsAtOnce] = {};
    for (Size d = 0; d < a.dim; d += kLanes) add_runs(a, interleaved + d * a.fields * kRowsAtOnce, totals);
    for (Size row = 0; row < rows; ++row) {
        float sum = 0;
        for (int lane = 0; lane < kLanes; ++lane) sum += totals[row][lane];
        a.sums[top + row] = sum;
    }
}

inline void forward(const Arguments& a) {
    const Buffer interleaved(kRowsAtOnce * a.fields * rounded_up(a.dim, kLanes), a.threads);
    in_parallel(a.threads, divided_up(a.batch, kRowsAtOnce), [&](Size job, Size seat) {
        sum_rows(a, job * kRowsAtOnce, interleaved.data(seat));
    });
}

EXPORT(interactions, forward)

}  // namespace interactions
