// Part of `recurrence.h`: the forward pass.

inline void pack_weights(const Arguments& a, const Sizes& sizes, float* packed) {
    const KerasWeights<const float> given{a, a.kernel, a.recurrent, a.bias};
    for (int gate = 0; gate < kGates; ++gate) {
        for (Size entry = 0; entry < sizes.inputs; ++entry) {
            const float* weights = given.row(entry, gate);
            if (!weights) continue;
            for (Size block = 0; block < sizes.blocks; ++block) {
                copy(packed + packed_place(sizes, block, entry, gate), weights + block * kLanes,
                     units_in_block(a, block));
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

INLINE void load_gates(Vector (&gates)[kGates], const float* from) {
    UNROLLED for (int gate = 0; gate < kGates; ++gate) gates[gate] = load(from + gate * kLanes);
}

INLINE void store_gates(float* to, const Vector (&gates)[kGates]) {
    UNROLLED for (int gate = 0; gate < kGates; ++gate) store(to + gate * kLanes, gates[gate]);
}

// Takes the sums of a tile's gates to the new state. Each of the tile's rows is one vector of units.
template <bool IsGru>
struct StateUpdate {
    const float* h;
    float* new_h;
    Size h_stride;
    const float* c;
    float* new_c;
    float* kept_gates;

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

    INLINE void write(Size row, bool is_live, const Vector (&gates)[kGates]) const {
        Vector output = load(h + row * h_stride);
        if constexpr (IsGru) {
            const Vector candidate = gates[kCandidateFromX];
            if (is_live) output = candidate + gates[kUpdate] * (output - candidate);
        } else {
            Vector cell = load(c + row * kLanes);
            if (is_live) {
                cell = gates[kForget] * cell + gates[kInput] * gates[kCandidate];
                output = gates[kOutput] * tanh_of(cell);
            }
            store(new_c + row * kLanes, cell);
        }
        store(new_h + row * h_stride, output);
        if (kept_gates) store_gates(kept_gates + row * kPanel, gates);
    }
};

// The update of one step, from `block` on.
template <bool IsGru>
INLINE StateUpdate<IsGru> update_of(const Tape& tape, Size step, Size block, Size h_stride) {
    const float* h = tape.joined(step) + block * kLanes;
    float* new_h = tape.joined(step + 1) + block * kLanes;
    return {h, new_h, h_stride, tape.cells(step, block), tape.cells(step + 1, block), tape.gates(step, block)};
}

// One step of one block of units. A tile's rows are rows of the share, and its vectors are the gates.
template <bool IsGru>
struct StepTiles {
    const Arguments& a;
    Size first_row;
    Size step;
    const float* weights;
    const float* joined;
    StateUpdate<IsGru> update;

    template <int Rows>
    NOT_INLINED void tile(Size top) const {
        Vector gates[Rows][kGates];
        UNROLLED for (auto& row : gates) load_gates(row, weights + (a.units + a.features) * kPanel);
        const Strided h{joined + top * update.h_stride, update.h_stride, 1};
        if constexpr (IsGru) {
            const Strided x{h.data + a.units, update.h_stride, 1};
            multiply<Rows, kUpdate, kGates>(gates, h, weights, a.units);
            multiply<Rows, 0, kCandidateFromH>(gates, x, weights + a.units * kPanel, a.features);
        } else {
            multiply<Rows, 0, kGates>(gates, h, weights, a.units + a.features);
        }
        update.activate(gates);
        UNROLLED for (int row = 0; row < Rows; ++row) {
            update.write(top + row, is_live(a, first_row + top + row, step), gates[row]);
        }
    }
};

// Steps go through the blocks back and forth, so that each starts with the weights that are still in the cache.
INLINE Size block_in_turn(const Sizes& sizes, Size step, Size turn) {
    return step % 2 ? sizes.blocks - 1 - turn : turn;
}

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
        join_inputs(a, sizes, share, step, joined);
        for (Size turn = 0; turn < sizes.blocks; ++turn) {
            const Size block = block_in_turn(sizes, step, turn);
            const float* own_weights = weights + block * sizes.block_weights;
            const auto update = update_of<IsGru>(tape, step, block, sizes.joined);
            for_each_tile(StepTiles<IsGru>{a, share.first, step, own_weights, joined, update}, share.size());
        }
        if (a.outputs) write_outputs(a, sizes, share, step, tape.joined(step + 1));
    }
    write_state(a, sizes, share, tape.joined(a.steps), tape.cells(a.steps, 0));
}
