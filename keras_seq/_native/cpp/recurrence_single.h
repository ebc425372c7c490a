// Part of `recurrence.h`: the forward pass of a batch of one.
//
// A single sequence would give tiles of one row, which wait for each weight and each activation in turn. So there the
// part of the gates that comes from x is computed for many steps at once, and all blocks are activated together.

constexpr Size kStepsAhead = 24;

// The biases and the part from x, for one block. A tile's rows are steps.
struct FromXTiles {
    const Arguments& a;
    Size first_step;
    const float* weights;
    float* sums;
    Size sum_stride;

    template <int Rows>
    NOT_INLINED void tile(Size top) const {
        Vector gates[Rows][kGates];
        UNROLLED for (auto& row : gates) load_gates(row, weights + (a.units + a.features) * kPanel);
        const Size step_stride = a.reverse ? -a.features : a.features;
        const Strided x{a.x + frame_of(a, 0, first_step + top) * a.features, step_stride, 1};
        if (a.is_gru) {
            multiply<Rows, 0, kCandidateFromH>(gates, x, weights + a.units * kPanel, a.features);
        } else {
            multiply<Rows, 0, kGates>(gates, x, weights + a.units * kPanel, a.features);
        }
        UNROLLED for (int row = 0; row < Rows; ++row) store_gates(sums + (top + row) * sum_stride, gates[row]);
    }
};

template <bool IsGru>
INLINE void add_from_h(const Arguments& a, const float* h, const float* weights, float* sums) {
    Vector gates[1][kGates];
    load_gates(gates[0], sums);
    multiply<1, IsGru ? kUpdate : 0, kGates>(gates, Strided{h, 0, 1}, weights, a.units);
    store_gates(sums, gates[0]);
}

// A tile's rows are blocks.
template <bool IsGru>
struct ActivationTiles {
    const float* sums;
    bool is_live;
    StateUpdate<IsGru> update;

    template <int Rows>
    NOT_INLINED void tile(Size top) const {
        Vector gates[Rows][kGates];
        UNROLLED for (int row = 0; row < Rows; ++row) load_gates(gates[row], sums + (top + row) * kPanel);
        update.activate(gates);
        UNROLLED for (int row = 0; row < Rows; ++row) update.write(top + row, is_live, gates[row]);
    }
};

template <bool IsGru>
void forward_one_sequence(const Arguments& a, const Sizes& sizes, const float* weights, float* scratch) {
    [[maybe_unused]] const FlushToZero flush;
    const Share share(0, 1, 1);
    const Tape tape(a, sizes, share, scratch);
    const Size sum_stride = sizes.blocks * kPanel;
    const Buffer sums_ahead(kStepsAhead * sum_stride);
    read_state(a, sizes, share, tape.joined(0), tape.cells(0, 0));
    for (Size step = 0; step < a.steps; ++step) {
        float* sums = sums_ahead.data() + step % kStepsAhead * sum_stride;
        if (step % kStepsAhead == 0) {
            for (Size block = 0; block < sizes.blocks; ++block) {
                const float* own_weights = weights + block * sizes.block_weights;
                const FromXTiles tiles{a, step, own_weights, sums + block * kPanel, sum_stride};
                for_each_tile(tiles, std::min(kStepsAhead, a.steps - step));
            }
        }
        if (a.tape) join_inputs(a, sizes, share, step, tape.joined(step));
        for (Size turn = 0; turn < sizes.blocks; ++turn) {
            const Size block = block_in_turn(sizes, step, turn);
            add_from_h<IsGru>(a, tape.joined(step), weights + block * sizes.block_weights, sums + block * kPanel);
        }
        const auto update = update_of<IsGru>(tape, step, 0, kLanes);
        for_each_tile(ActivationTiles<IsGru>{sums, is_live(a, 0, step), update}, sizes.blocks);
        if (a.outputs) write_outputs(a, sizes, share, step, tape.joined(step + 1));
    }
    write_state(a, sizes, share, tape.joined(a.steps), tape.cells(a.steps, 0));
}
