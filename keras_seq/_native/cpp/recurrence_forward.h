// Part of `recurrence.h`: the forward pass.

inline void pack_weights(const Arguments& a, const Sizes& sizes, float* packed) {
    const KerasWeights<const float> given{a, a.kernel, a.recurrent, a.bias};
    for (int gate = 0; gate < kGates; ++gate) {
        for (Size entry = 0; entry < sizes.inputs; ++entry) {
            const float* weights = given.row(entry, gate);
            if (!weights) continue;
            for (Size block = 0; block < sizes.blocks; ++block) {
                copy(packed + packed_place(sizes, block, entry, gate), weights + block * kLanes, units_in_block(a, block));
            }
        }
        for (const bool from_h : {false, true}) {
            const float* biases = given.biases(from_h, gate);
            if (!biases) continue;
            for (Size unit = 0; unit < a.units; ++unit) {
                packed[packed_place(sizes, unit / kLanes, sizes.inputs, gate) + unit % kLanes] += biases[unit];
            }
        }
    }
}

// One step of one block of units. A tile's rows are rows of the share, and its vectors are the gates.
template <bool IsGru>
struct StepTiles {
    const Arguments& a;
    Size first_row;
    Size step;
    Size stride;  // Between joined rows.
    const float* weights;
    const float* joined;
    const float* h;
    const float* c;
    float* new_h;
    float* new_c;
    float* kept_gates;

    template <int Rows>
    NOT_INLINED void tile(Size top) const {
        Vector gates[Rows][kGates];
        add_inputs(gates, top);
        activate(gates);
        UNROLLED for (int row = 0; row < Rows; ++row) update_state(top + row, gates[row]);
    }

    template <int Rows>
    INLINE void add_inputs(Vector (&gates)[Rows][kGates], Size top) const {
        const float* biases = weights + (a.units + a.features) * kPanel;
        UNROLLED for (int row = 0; row < Rows; ++row) {
            UNROLLED for (int gate = 0; gate < kGates; ++gate) gates[row][gate] = load(biases + gate * kLanes);
        }
        const Strided from_h{joined + top * stride, stride, 1};
        if constexpr (IsGru) {
            const Strided from_x{from_h.data + a.units, stride, 1};
            multiply<Rows, kUpdate, kGates>(gates, from_h, weights, a.units);
            multiply<Rows, 0, kCandidateFromH>(gates, from_x, weights + a.units * kPanel, a.features);
        } else {
            multiply<Rows, 0, kGates>(gates, from_h, weights, a.units + a.features);
        }
    }

    // All rows get one activation before any gets the next, so that their long chains of operations overlap.
    // A GRU's candidate takes the place of its part from x.
    template <int Rows>
    INLINE void activate(Vector (&gates)[Rows][kGates]) const {
        if constexpr (IsGru) {
            UNROLLED for (auto& row : gates) apply_sigmoids(row[kUpdate], row[kReset]);
            UNROLLED for (auto& row : gates) {
                row[kCandidateFromX] = tanh_of(row[kCandidateFromX] + row[kReset] * row[kCandidateFromH]);
            }
        } else {
            UNROLLED for (auto& row : gates) apply_sigmoids(row[kInput], row[kForget]);
            UNROLLED for (auto& row : gates) apply_tanh_and_sigmoid(row[kCandidate], row[kOutput]);
        }
    }

    INLINE void update_state(Size row, const Vector (&gates)[kGates]) const {
        const bool live = is_live(a, first_row + row, step);
        Vector output = load(h + row * stride);
        if constexpr (IsGru) {
            const Vector candidate = gates[kCandidateFromX];
            if (live) output = candidate + gates[kUpdate] * (output - candidate);
        } else {
            Vector cell = load(c + row * kLanes);
            if (live) {
                cell = gates[kForget] * cell + gates[kInput] * gates[kCandidate];
                output = gates[kOutput] * tanh_of(cell);
            }
            store(new_c + row * kLanes, cell);
        }
        store(new_h + row * stride, output);
        if (!kept_gates) return;
        UNROLLED for (int gate = 0; gate < kGates; ++gate) store(kept_gates + row * kPanel + gate * kLanes, gates[gate]);
    }
};

// Writes [x, 1] behind the `h` of each joined row.
INLINE void join_inputs(const Arguments& a, const Sizes& sizes, const Share& share, Size step, float* joined) {
    for (Size row = share.first; row < share.end; ++row) {
        float* x = joined + (row - share.first) * sizes.joined + a.units;
        if (is_live(a, row, step)) {
            copy(x, a.x + frame_of(a, row, step) * a.features, a.features);
        } else {
            set_to_zero(x, a.features);  // What a masked step holds, even NaN, must not reach the gradient.
        }
        x[a.features] = 1;
    }
}

INLINE void write_outputs(const Arguments& a, const Sizes& sizes, const Share& share, Size step, const float* joined) {
    for (Size row = share.first; row < share.end; ++row) {
        copy(a.outputs + (row * a.steps + step) * a.units, joined + (row - share.first) * sizes.joined, a.units);
    }
}

template <bool IsGru>
void forward_share(const Arguments& a, const Sizes& sizes, const Share& share, const float* weights, float* scratch) {
    const Tape tape(a, sizes, share, scratch);
    read_state(a, sizes, share, tape.joined(0), tape.cells(0, 0));
    for (Size step = 0; step < a.steps; ++step) {
        float* joined = tape.joined(step);
        float* next_joined = tape.joined(step + 1);
        join_inputs(a, sizes, share, step, joined);
        for (Size i = 0; i < sizes.blocks; ++i) {
            // Back and forth, so that a step starts with the weights that are still in the cache.
            const Size block = step % 2 ? sizes.blocks - 1 - i : i;
            const StepTiles<IsGru> tiles{
                a,
                share.first,
                step,
                sizes.joined,
                weights + block * sizes.block_weights,
                joined,
                joined + block * kLanes,
                tape.cells(step, block),
                next_joined + block * kLanes,
                tape.cells(step + 1, block),
                tape.gates(step, block),
            };
            for_each_tile(tiles, share.size());
        }
        if (a.outputs) write_outputs(a, sizes, share, step, next_joined);
    }
    write_state(a, sizes, share, tape.joined(a.steps), tape.cells(a.steps, 0));
}

inline void forward(const Arguments& a) {
    const Sizes sizes(a.features, a.units);
    const Buffer weights(sizes.blocks * sizes.block_weights);
    pack_weights(a, sizes, weights.data());
    const Size most_rows = divided_up(a.batch, a.threads);
    const Buffer scratch(a.tape ? 0 : most_rows * Tape::scratch_per_row(sizes), a.threads);
    const auto run = a.is_gru ? forward_share<true> : forward_share<false>;
    in_parallel(a.threads, a.threads, [&](Size i, Size) {
        run(a, sizes, Share(i, a.threads, a.batch), weights.data(), scratch.data(i));
    });
}
