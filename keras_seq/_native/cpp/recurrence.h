// One thread's part of an LSTM or a GRU. `kernel.cpp` includes this once for each instruction set.

// e^x - 1, to a few units in the last place. It stops at e^40, so that the product of two is finite. NaN stays NaN.
INLINE Vector exp_minus_one(Vector x) {
    const Vector limit = Vector{} + 40.0f;
    x = x > limit ? limit : x;
    x = x < -limit ? -limit : x;
    // Adding 1.5 * 2^23 rounds to a whole number, and leaves it in the low bits, here with the exponent's bias.
    const float shift = 12582912.0f + 127.0f;
    const Vector shifted = x * 1.44269504f + shift, power = (Vector)((Bits)shifted << 23);
    const Vector r = x - (shifted - shift) * 0.693147181f;
    Vector series = r * (1.0f / 720) + 1.0f / 120;
    series = ((series * r + 1.0f / 24) * r + 1.0f / 6) * r + 0.5f;
    return power * (series * r * r + r) + (power - 1.0f);
}

INLINE Vector tanh_of(Vector x) {
    const Vector e = exp_minus_one(x + x);
    return e / (e + 2.0f);
}

// Far from 0, an activation must be exactly at its limit. Its slope is then exactly 0, however large the input by which
// the gradient multiplies it. The shared divisions below would miss the limit by a rounding.
INLINE Vector saturated(Vector x, Vector value, float lowest) {
    value = x > 20.0f ? Vector{} + 1.0f : value;
    return x < -40.0f ? Vector{} + lowest : value;
}

// Two gates share a division, which is the slowest step.
INLINE void sigmoids(Vector& a, Vector& b) {
    const Vector below_a = exp_minus_one(-a) + 2.0f, below_b = exp_minus_one(-b) + 2.0f;
    const Vector inverse = 1.0f / (below_a * below_b);
    a = saturated(a, inverse * below_b, 0.0f);
    b = saturated(b, inverse * below_a, 0.0f);
}

INLINE void tanh_and_sigmoid(Vector& a, Vector& b) {
    const Vector e = exp_minus_one(a + a), below_b = exp_minus_one(-b) + 2.0f;
    const Vector inverse = 1.0f / ((e + 2.0f) * below_b);
    a = saturated(a, e * below_b * inverse, -1.0f);
    b = saturated(b, (e + 2.0f) * inverse, 0.0f);
}

// A share's part of the tape, or for a prediction two steps that take turns.
struct Tape {
    Tape(const Problem& p, const Layout& layout, const Share& share) : l(layout), rows(share.rows), is_kept(p.tape) {
        const Size slots = is_kept ? p.steps + 1 : 2;
        joined_ = is_kept ? p.tape + share.first * l.per_row : share.scratch;
        cells_ = joined_ + slots * rows * l.joined;
        gates_ = cells_ + slots * rows * l.padded;
    }
    // Before a step: (rows, [h, x, 1]) and (blocks, rows, lanes). In it: (blocks, rows, gates, lanes).
    float* joined(Size step) const { return joined_ + slot(step) * rows * l.joined; }
    float* cells(Size step, Size block) const { return cells_ + (slot(step) * l.blocks + block) * rows * kLanes; }
    float* gates(Size step, Size block) const { return gates_ + (step * l.blocks + block) * rows * kPanel; }
    Size slot(Size step) const { return is_kept ? step : step % 2; }

    const Layout& l;
    const Size rows;
    const bool is_kept;
    float *joined_, *cells_, *gates_;
};

INLINE Size frame_of(const Problem& p, Size row, Size step) {
    return row * p.steps + (p.reverse ? p.steps - 1 - step : step);
}

INLINE bool is_live(const Problem& p, Size row, Size step) { return !p.mask || p.mask[frame_of(p, row, step)]; }

// Between (rows, units) and (blocks, rows, lanes).
INLINE void move_cells(const Problem& p, const Share& share, float* blocks, bool into_blocks) {
    for (Size row = 0; row < share.rows && !p.is_gru; ++row) {
        for (Size unit = 0; unit < p.units; unit += kLanes) {
            float *plain = p.c + (share.first + row) * p.units + unit, *block = blocks + unit * share.rows + row * kLanes;
            const Size count = p.units - unit < kLanes ? p.units - unit : kLanes;
            if (into_blocks) store(block, Vector{});
            copy(into_blocks ? block : plain, into_blocks ? plain : block, count);
        }
    }
}

// One step of one block of units.
template <bool Gru>
struct Advance {
    const Problem& p;
    const Size first, step, stride;
    const float *weights, *joined, *h, *c;
    float *new_h, *new_c, *gates;

    template <int Rows>
    __attribute__((noinline)) void tile(Size top) const {
        Vector z[Rows][4];
        const float *a = joined + top * stride, *bias = weights + (p.units + p.features) * kPanel;
        UNROLLED for (int row = 0; row < Rows; ++row)
            UNROLLED for (int v = 0; v < 4; ++v) z[row][v] = load(bias + v * kLanes);
        if constexpr (Gru) {
            multiply<Rows, 1, 4>(z, a, stride, 1, weights, p.units);
            multiply<Rows, 0, 3>(z, a + p.units, stride, 1, weights + p.units * kPanel, p.features);
        } else {
            multiply<Rows, 0, 4>(z, a, stride, 1, weights, p.units + p.features);
        }
        // Row after row, one activation at a time, so that their long chains of operations overlap.
        UNROLLED for (int row = 0; row < Rows; ++row) sigmoids(z[row][Gru], z[row][Gru + 1]);
        UNROLLED for (int row = 0; row < Rows; ++row) {
            if constexpr (Gru) z[row][0] = tanh_of(z[row][0] + z[row][2] * z[row][3]);
            else tanh_and_sigmoid(z[row][2], z[row][3]);
        }
        UNROLLED for (int row = 0; row < Rows; ++row) finish(top + row, z[row]);
    }

    INLINE void finish(Size row, const Vector (&z)[4]) const {
        const bool live = is_live(p, first + row, step);
        Vector output = load(h + row * stride);
        if constexpr (Gru) {
            if (live) output = z[0] + z[1] * (output - z[0]);
        } else {
            Vector cell = load(c + row * kLanes);
            if (live) cell = z[1] * cell + z[0] * z[2], output = z[3] * tanh_of(cell);
            store(new_c + row * kLanes, cell);
        }
        store(new_h + row * stride, output);
        if (gates) UNROLLED for (int v = 0; v < 4; ++v) store(gates + row * kPanel + v * kLanes, z[v]);
    }
};

template <bool Gru>
void forward(const Problem& p, const Layout& l, const Share& share) {
    const Tape tape(p, l, share);
    for (Size row = 0; row < share.rows; ++row) {
        std::memset(tape.joined(0) + row * l.joined, 0, l.joined * sizeof(float));
        copy(tape.joined(0) + row * l.joined, p.h + (share.first + row) * p.units, p.units);
    }
    move_cells(p, share, tape.cells(0, 0), true);
    for (Size step = 0; step < p.steps; ++step) {
        float *joined = tape.joined(step), *next = tape.joined(step + 1);
        for (Size row = 0; row < share.rows; ++row) {
            float* x = joined + row * l.joined + p.units;
            const float* given = p.x + frame_of(p, share.first + row, step) * p.features;
            // What a masked step holds, even NaN, must not reach the gradient.
            if (is_live(p, share.first + row, step)) copy(x, given, p.features);
            else std::memset(x, 0, p.features * sizeof(float));
            x[p.features] = 1;
        }
        for (Size turn = 0; turn < l.blocks; ++turn) {
            // Back and forth, so that a step starts with the weights that are still in the cache.
            const Size block = step % 2 ? l.blocks - 1 - turn : turn;
            const float* weights = share.weights + block * (l.inputs + 1) * kPanel;
            const Advance<Gru> job{p, share.first, step, l.joined, weights, joined, joined + block * kLanes,
                                   tape.cells(step, block), next + block * kLanes, tape.cells(step + 1, block),
                                   tape.is_kept ? tape.gates(step, block) : nullptr};
            in_tiles(job, share.rows);
        }
        for (Size row = 0; row < share.rows && p.outputs; ++row)
            copy(p.outputs + ((share.first + row) * p.steps + step) * p.units, next + row * l.joined, p.units);
    }
    for (Size row = 0; row < share.rows; ++row)
        copy(p.h + (share.first + row) * p.units, tape.joined(p.steps) + row * l.joined, p.units);
    move_cells(p, share, tape.cells(p.steps, 0), false);
}

// Adds what the gates' gradients give to `Width` vectors of the gradient of [h, x].
template <int Width>
struct ToInputs {
    const float *d_gates, *weights;
    const Size blocks, block_stride, skipped, stride;
    float* d_joined;

    template <int Rows>
    __attribute__((noinline)) void tile(Size top) const {
        Vector sums[Rows][4];
        float* to = d_joined + top * stride;
        UNROLLED for (int row = 0; row < Rows; ++row)
            UNROLLED for (int v = 0; v < Width; ++v) sums[row][v] = load(to + row * stride + v * kLanes);
        for (Size block = 0; block < blocks; ++block) {
            const float *a = d_gates + block * block_stride + top * kPanel, *b = weights + block * kPanel * kPanel;
            multiply<Rows, 0, Width>(sums, a + skipped, kPanel, 1, b + skipped * kPanel, kPanel - skipped);
        }
        UNROLLED for (int row = 0; row < Rows; ++row)
            UNROLLED for (int v = 0; v < Width; ++v) store(to + row * stride + v * kLanes, sums[row][v]);
    }
};

// Adds to the gradient of one block's weights, for the gates from `From` on. Its rows are entries of [h, x, 1].
template <int From>
struct ToWeights {
    const float *joined, *d_gates;
    const Size stride, depth;
    float* d_weights;

    template <int Rows>
    __attribute__((noinline)) void tile(Size top) const {
        Vector sums[Rows][4] = {};
        multiply<Rows, From, 4>(sums, joined + top, 1, stride, d_gates, depth);
        UNROLLED for (int row = 0; row < Rows; ++row) {
            UNROLLED for (int v = From; v < 4; ++v) {
                float* to = d_weights + (top + row) * kPanel + v * kLanes;
                store(to, load(to) + sums[row][v]);
            }
        }
    }
};

// From the gradients of a step's `h` and `c` to those of its gates. It leaves in the former what bypasses the gates.
template <bool Gru>
INLINE void to_gates(const float* gates, const float* h, const float* c, const float* new_c, float* d_h, float* d_c, float* d) {
    const Vector z0 = load(gates), z1 = load(gates + kLanes), z2 = load(gates + 2 * kLanes), z3 = load(gates + 3 * kLanes);
    const Vector output = load(d_h);
    if constexpr (Gru) {
        const Vector candidate = output * (1.0f - z1) * (1.0f - z0 * z0);
        store(d, candidate);
        store(d + kLanes, output * (load(h) - z0) * z1 * (1.0f - z1));
        store(d + 2 * kLanes, candidate * z3 * z2 * (1.0f - z2));
        store(d + 3 * kLanes, candidate * z2);
        store(d_h, output * z1);
    } else {
        const Vector squashed = tanh_of(load(new_c)), cell = load(d_c) + output * z3 * (1.0f - squashed * squashed);
        store(d, cell * z2 * z0 * (1.0f - z0));
        store(d + kLanes, cell * load(c) * z1 * (1.0f - z1));
        store(d + 2 * kLanes, cell * z0 * (1.0f - z2 * z2));
        store(d + 3 * kLanes, output * squashed * z3 * (1.0f - z3));
        store(d_c, cell * z1);
        store(d_h, Vector{});
    }
}

template <int Width = 4>
INLINE void to_inputs(const ToInputs<4>& job, Size vectors, Size rows) {
    if (vectors >= Width)
        in_tiles(ToInputs<Width>{job.d_gates, job.weights, job.blocks, job.block_stride, job.skipped, job.stride, job.d_joined}, rows);
    else if constexpr (Width > 1) to_inputs<Width - 1>(job, vectors, rows);
}

template <bool Gru>
void backward(const Problem& p, const Layout& l, const Share& share) {
    const Tape tape(p, l, share);
    const Size rows = share.rows, block_stride = l.chunk * rows * kPanel;
    // (rows, [h, x]), (blocks, rows, lanes), and (blocks, steps of a chunk, rows, gates, lanes).
    float *d_joined = share.scratch, *d_cells = d_joined + rows * l.joined, *d_gates = d_cells + rows * l.padded;
    for (Size row = 0; row < rows; ++row) copy(d_joined + row * l.joined, p.h + (share.first + row) * p.units, p.units);
    move_cells(p, share, d_cells, true);

    for (Size step = p.steps - 1; step >= 0; --step) {
        float* d_step = d_gates + step % l.chunk * rows * kPanel;
        for (Size row = 0; row < rows && p.outputs; ++row) {
            const float* __restrict given = p.outputs + ((share.first + row) * p.steps + step) * p.units;
            float* __restrict to = d_joined + row * l.joined;
            for (Size unit = 0; unit < p.units; ++unit) to[unit] += given[unit];
        }
        for (Size block = 0; block < l.blocks; ++block) {
            const float *gates = tape.gates(step, block), *h = tape.joined(step) + block * kLanes;
            const float *c = tape.cells(step, block), *new_c = tape.cells(step + 1, block);
            for (Size row = 0; row < rows; ++row) {
                float* d = d_step + block * block_stride + row * kPanel;
                if (is_live(p, share.first + row, step))
                    to_gates<Gru>(gates + row * kPanel, h + row * l.joined, c + row * kLanes, new_c + row * kLanes,
                                  d_joined + row * l.joined + block * kLanes, d_cells + (block * rows + row) * kLanes, d);
                else std::memset(d, 0, kPanel * sizeof(float));
            }
        }
        for (Size k = 0; k < l.inputs; k += kPanel) {
            const Size skipped = Gru && k + kPanel <= p.units ? kLanes : 0;
            const ToInputs<4> job{d_step, share.weights + k * 4 * l.padded, l.blocks, block_stride, skipped, l.joined, d_joined + k};
            to_inputs(job, (l.inputs - k + kLanes - 1) / kLanes, rows);
        }
        for (Size row = 0; row < rows; ++row) {
            float* d_x = d_joined + row * l.joined + p.units;
            copy(p.d_x + frame_of(p, share.first + row, step) * p.features, d_x, p.features);
            std::memset(d_x, 0, (l.joined - p.units) * sizeof(float));
        }
        if (step % l.chunk) continue;
        const Size depth = (p.steps - step < l.chunk ? p.steps - step : l.chunk) * rows, from_h = Gru ? p.units : 0;
        for (Size block = 0; block < l.blocks; ++block) {
            const float *joined = tape.joined(step), *d = d_gates + block * block_stride;
            float* sums = share.d_weights + block * (l.inputs + 1) * kPanel;
            in_tiles(ToWeights<1>{joined, d, l.joined, depth, sums}, from_h);
            in_tiles(ToWeights<0>{joined + from_h, d, l.joined, depth, sums + from_h * kPanel}, l.inputs + 1 - from_h);
        }
    }
    for (Size row = 0; row < rows; ++row) copy(p.h + (share.first + row) * p.units, d_joined + row * l.joined, p.units);
    move_cells(p, share, d_cells, false);
}

void run(const Problem& p, const Layout& l, const Share& share, bool is_backward) {
    if (is_backward) (p.is_gru ? backward<true> : backward<false>)(p, l, share);
    else (p.is_gru ? forward<true> : forward<false>)(p, l, share);
}
