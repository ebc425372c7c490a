// Part of `recurrence.h`: the backward pass.

// The gradient of the weights is taken for about this many rows times steps at once, which stay in the cache.
constexpr Size kRowsPerProduct = 128;

// The weights as the right operand of `d_gates @ transpose(weights)`: (panel of [h, x], block, gate, lane, entry).
inline void pack_transposed(const Arguments& a, const Sizes& sizes, float* packed) {
    const KerasWeights<const float> given{a, a.kernel, a.recurrent, a.bias};
    for (Size entry = 0; entry < sizes.inputs; ++entry) {
        float* panel = packed + entry / kPanel * sizes.blocks * kPanel * kPanel;
        float* column = panel + entry % kPanel;
        for (int gate = 0; gate < kGates; ++gate) {
            const float* weights = given.row(entry, gate);
            if (!weights) continue;
            for (Size unit = 0; unit < a.units; ++unit) {
                const Size k = unit / kLanes * kPanel + gate * kLanes + unit % kLanes;
                column[k * kPanel] = weights[unit];
            }
        }
    }
}

// From the layout of `pack_weights` to Keras's.
inline void unpack_gradients(const Arguments& a, const Sizes& sizes, const float* packed) {
    const KerasWeights<float> gradients{a, a.d_kernel, a.d_recurrent, a.d_bias};
    const auto unpack = [&](float* to, Size entry, int gate) {
        if (!to) return;
        for (Size block = 0; block < sizes.blocks; ++block) {
            copy(to + block * kLanes, packed + packed_place(sizes, block, entry, gate), units_in_block(a, block));
        }
    };
    for (int gate = 0; gate < kGates; ++gate) {
        for (Size entry = 0; entry < sizes.inputs; ++entry) unpack(gradients.row(entry, gate), entry, gate);
        for (const bool from_h : {false, true}) unpack(gradients.biases(from_h, gate), sizes.inputs, gate);
    }
}

// These two take one block of one row, from the gradient of its new state to those of its gates before activation.
// They leave in `d_h` and `d_c` what reaches the old state without passing through the weights.
INLINE void lstm_gradients(const float* gates, Vector c, Vector new_c, float* d_h, float* d_c, float* d_gates) {
    const Vector input = load(gates + kInput * kLanes);
    const Vector forget = load(gates + kForget * kLanes);
    const Vector candidate = load(gates + kCandidate * kLanes);
    const Vector output = load(gates + kOutput * kLanes);
    const Vector squashed = tanh_of(new_c);
    const Vector d_new_h = load(d_h);
    const Vector d_new_c = load(d_c) + d_new_h * output * (1.0f - squashed * squashed);
    store(d_gates + kInput * kLanes, d_new_c * candidate * input * (1.0f - input));
    store(d_gates + kForget * kLanes, d_new_c * c * forget * (1.0f - forget));
    store(d_gates + kCandidate * kLanes, d_new_c * input * (1.0f - candidate * candidate));
    store(d_gates + kOutput * kLanes, d_new_h * squashed * output * (1.0f - output));
    store(d_c, d_new_c * forget);
    store(d_h, Vector{});
}

INLINE void gru_gradients(const float* gates, Vector h, float* d_h, float* d_gates) {
    const Vector candidate = load(gates + kCandidateFromX * kLanes);
    const Vector update = load(gates + kUpdate * kLanes);
    const Vector reset = load(gates + kReset * kLanes);
    const Vector from_h = load(gates + kCandidateFromH * kLanes);
    const Vector d_new_h = load(d_h);
    const Vector d_candidate = d_new_h * (1.0f - update) * (1.0f - candidate * candidate);
    store(d_gates + kCandidateFromX * kLanes, d_candidate);
    store(d_gates + kUpdate * kLanes, d_new_h * (h - candidate) * update * (1.0f - update));
    store(d_gates + kReset * kLanes, d_candidate * from_h * reset * (1.0f - reset));
    store(d_gates + kCandidateFromH * kLanes, d_candidate * reset);
    store(d_h, d_new_h * update);
}

// `d_gates @ transpose(weights)`, for one panel of [h, x].
struct PanelOfInputs {
    const float* d_gates;
    Size blocks;
    Size block_stride;  // In `d_gates`.
    Size skipped;       // The floats at the start of each block's gates that this panel does not feed.
    const float* weights;
    float* d_joined;
    Size stride;  // Between joined rows.
};

// Adds that product to the gradient of the joined rows.
template <int Width>
struct InputGradientTiles : PanelOfInputs {
    template <int Rows>
    NOT_INLINED void tile(Size top) const {
        Vector sums[Rows][4];
        float* to = d_joined + top * stride;
        UNROLLED for (int row = 0; row < Rows; ++row) {
            UNROLLED for (int v = 0; v < Width; ++v) sums[row][v] = load(to + row * stride + v * kLanes);
        }
        for (Size block = 0; block < blocks; ++block) {
            const Strided left{d_gates + block * block_stride + top * kPanel + skipped, kPanel, 1};
            multiply<Rows, 0, Width>(sums, left, weights + (block * kPanel + skipped) * kPanel, kPanel - skipped);
        }
        UNROLLED for (int row = 0; row < Rows; ++row) {
            UNROLLED for (int v = 0; v < Width; ++v) store(to + row * stride + v * kLanes, sums[row][v]);
        }
    }
};

// Adds `transpose(joined) @ d_gates` to the gradient of one block's weights, for the gates from `FirstGate` on.
// A tile's rows are entries of [h, x, 1].
template <int FirstGate>
struct WeightGradientTiles {
    const float* joined;
    Size stride;  // Between joined rows.
    const float* d_gates;
    Size depth;  // Rows times steps.
    float* d_weights;

    template <int Rows>
    NOT_INLINED void tile(Size top) const {
        Vector sums[Rows][kGates] = {};
        multiply<Rows, FirstGate, kGates>(sums, Strided{joined + top, 1, stride}, d_gates, depth);
        UNROLLED for (int row = 0; row < Rows; ++row) {
            float* to = d_weights + (top + row) * kPanel;
            UNROLLED for (int gate = FirstGate; gate < kGates; ++gate) add_to(to + gate * kLanes, sums[row][gate]);
        }
    }
};

// The backward pass of one share of the batch.
class ShareGradients {
  public:
    ShareGradients(const Arguments& a, const Sizes& sizes, Share share, const float* weights, float* d_weights)
        : a(a), sizes_(sizes), share_(share), tape_(a, sizes, share, nullptr), rows_(share.size()),
          steps_per_product_(std::max<Size>(1, kRowsPerProduct / std::max<Size>(1, rows_))),
          block_stride_(steps_per_product_ * rows_ * kPanel), weights_(weights), d_weights_(d_weights),
          d_joined_(rows_ * sizes.joined), d_cells_(rows_ * sizes.padded_units),
          d_gates_(sizes.blocks * block_stride_) {}

    void run() {
        read_state(a, sizes_, share_, d_joined_.data(), d_cells_.data());
        for (Size step = a.steps - 1; step >= 0; --step) {
            float* d_gates = d_gates_.data() + step % steps_per_product_ * rows_ * kPanel;
            if (a.outputs) add_output_gradients(step);
            find_gate_gradients(step, d_gates);
            find_input_gradients(d_gates);
            move_out_x_gradients(step);
            if (step % steps_per_product_ == 0) add_weight_gradients(step);
        }
        write_state(a, sizes_, share_, d_joined_.data(), d_cells_.data());
    }

  private:
    void add_output_gradients(Size step) {
        for (Size row = 0; row < rows_; ++row) {
            const float* __restrict given = a.outputs + ((share_.first + row) * a.steps + step) * a.units;
            float* __restrict d_h = d_joined_.data() + row * sizes_.joined;
            for (Size unit = 0; unit < a.units; ++unit) d_h[unit] += given[unit];
        }
    }

    void find_gate_gradients(Size step, float* d_step) {
        const Size stride = sizes_.joined;
        for (Size block = 0; block < sizes_.blocks; ++block) {
            const float* gates = tape_.gates(step, block);
            const float* h = tape_.joined(step) + block * kLanes;
            const float* c = tape_.cells(step, block);
            const float* new_c = tape_.cells(step + 1, block);
            float* d_h = d_joined_.data() + block * kLanes;
            float* d_c = d_cells_.data() + block * rows_ * kLanes;
            for (Size row = 0; row < rows_; ++row) {
                float* d_gates = d_step + block * block_stride_ + row * kPanel;
                const Size cell = row * kLanes;
                if (!is_live(a, share_.first + row, step)) {
                    set_to_zero(d_gates, kPanel);
                } else if (a.is_gru) {
                    gru_gradients(gates + row * kPanel, load(h + row * stride), d_h + row * stride, d_gates);
                } else {
                    lstm_gradients(gates + row * kPanel, load(c + cell), load(new_c + cell), d_h + row * stride,
                                   d_c + cell, d_gates);
                }
            }
        }
    }

    void find_input_gradients(const float* d_gates) {
        for (Size entry = 0; entry < sizes_.inputs; entry += kPanel) {
            const bool is_all_of_h = entry + kPanel <= a.units;
            const Size skipped = a.is_gru && is_all_of_h ? kLanes : 0;
            const float* weights = weights_ + entry * sizes_.blocks * kPanel;
            const PanelOfInputs panel{
                d_gates, sizes_.blocks, block_stride_, skipped, weights, d_joined_.data() + entry, sizes_.joined,
            };
            for_each_tile_of_width<InputGradientTiles>(panel, sizes_.inputs - entry, rows_);
        }
    }

    // Leaves only the gradient of `h` in the joined rows.
    void move_out_x_gradients(Size step) {
        for (Size row = 0; row < rows_; ++row) {
            float* d_x = d_joined_.data() + row * sizes_.joined + a.units;
            copy(a.d_x + frame_of(a, share_.first + row, step) * a.features, d_x, a.features);
            set_to_zero(d_x, sizes_.joined - a.units);
        }
    }

    // For the steps from `first_step` on whose gates' gradients are held.
    void add_weight_gradients(Size first_step) {
        const Size depth = std::min(steps_per_product_, a.steps - first_step) * rows_;
        const float* joined = tape_.joined(first_step);
        // A GRU's `h` does not feed its first gate.
        const Size narrow = a.is_gru ? a.units : 0;
        for (Size block = 0; block < sizes_.blocks; ++block) {
            const float* d_gates = d_gates_.data() + block * block_stride_;
            float* d_weights = d_weights_ + block * sizes_.block_weights;
            const WeightGradientTiles<kUpdate> three_gates{joined, sizes_.joined, d_gates, depth, d_weights};
            float* d_others = d_weights + narrow * kPanel;
            const WeightGradientTiles<0> all_gates{joined + narrow, sizes_.joined, d_gates, depth, d_others};
            for_each_tile(three_gates, narrow);
            for_each_tile(all_gates, sizes_.inputs + 1 - narrow);
        }
    }

    const Arguments& a;
    const Sizes& sizes_;
    Share share_;
    Tape tape_;
    Size rows_;
    Size steps_per_product_;
    Size block_stride_;
    const float* weights_;
    float* d_weights_;
    Buffer d_joined_;  // (rows, joined)
    Buffer d_cells_;   // (blocks, rows, lanes)
    Buffer d_gates_;   // (blocks, steps per product, rows, gates, lanes)
};

inline void backward(const Arguments& a) {
    const Sizes sizes(a.features, a.units);
    const Buffer weights(rounded_up(sizes.inputs, kPanel) * sizes.blocks * kPanel);
    pack_transposed(a, sizes, weights.data());

    const Buffer d_weights(sizes.blocks * sizes.block_weights, a.threads);
    std::vector<ShareGradients> shares;
    shares.reserve(a.threads);
    for (Size i = 0; i < a.threads; ++i) {
        shares.emplace_back(a, sizes, Share(i, a.threads, a.batch), weights.data(), d_weights.data(i));
    }
    in_parallel(a.threads, a.threads, [&](Size i, Size) { shares[i].run(); });
    unpack_gradients(a, sizes, d_weights.sum_of_slices(a.threads));
}
