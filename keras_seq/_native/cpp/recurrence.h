// An LSTM or a GRU, and its gradient. Each thread takes a share of the batch through all the steps.
//
// A step is one matrix product of the joined row [h, x, 1] with all weights. Units come in blocks of one vector, and a
// block's four gates lie side by side, so that one tile holds all that its units need.
//
// An LSTM's gates are (input, forget, candidate, output). A GRU's are (candidate from x, update, reset, candidate from
// h), so that those which x feeds are adjacent, and so are those which h feeds.

namespace recurrence {

// The arrays are shaped as in Keras.
struct Arguments {
    Size batch, steps, features, units, is_gru, reverse, threads;
    const float* x;
    const float* mask;  // (batch, steps), or null. A step with 0 keeps the state.
    const float* kernel;
    const float* recurrent;
    const float* bias;
    float* tape;  // What the backward pass needs, aligned to a cache line. Null for a prediction.
    // Forward: the initial state, which becomes the final one.
    // Backward: the gradient of the final state, which becomes that of the initial one.
    float* h;
    float* c;
    // `h` at each step, or its gradient. Null if it is not wanted.
    float* outputs;
    float* d_x;
    float* d_kernel;
    float* d_recurrent;
    float* d_bias;
};

#include "recurrence_layout.h"
#include "recurrence_forward.h"
#include "recurrence_single.h"
#include "recurrence_backward.h"

inline void forward(const Arguments& a) {
    const Sizes sizes(a.features, a.units);
    const Buffer weights(sizes.blocks * sizes.block_weights);
    pack_weights(a, sizes, weights.data());
    const Size most_rows = divided_up(a.batch, a.threads);
    const Buffer scratch(a.tape ? 0 : most_rows * Tape::scratch_per_row(sizes), a.threads);
    if (a.batch == 1) {
        const auto run = a.is_gru ? forward_one_sequence<true> : forward_one_sequence<false>;
        run(a, sizes, weights.data(), scratch.data());
        return;
    }
    const auto run = a.is_gru ? forward_share<true> : forward_share<false>;
    in_parallel(a.threads, a.threads, [&](Size i, Size) {
        run(a, sizes, Share(i, a.threads, a.batch), weights.data(), scratch.data(i));
    });
}

struct TapeQuestion {
    Size batch, steps, features, units;
    Size* floats;
};

inline void tape_size(const TapeQuestion& q) { *q.floats = q.batch * Sizes(q.features, q.units).tape_per_row(q.steps); }

EXPORT(recurrence_tape_size, tape_size)
EXPORT(recurrence_forward, forward)
EXPORT(recurrence_backward, backward)

}  // namespace recurrence
