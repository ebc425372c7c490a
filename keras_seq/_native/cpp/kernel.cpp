// LSTM and GRU on a CPU, forward and backward, two pooled convolutions and a sum of interactions, behind a C interface.
//
// It links against neither Python nor a framework. The kernels are compiled once for each vector width, and the
// caller picks one that `keras_seq_lanes` allows. Each thread takes a fixed share of the batch through all the steps,
// and the shares' gradients are summed in order, so every run gives the same bits.

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <memory>
#include <new>

using Size = std::int64_t;

#include "threads.h"

// All arrays are contiguous, and shaped as in Keras. `recurrence.py` repeats this layout.
struct Problem {
    Size batch, steps, features, units;
    Size is_gru, reverse, threads, lanes;
    const float* x;
    const std::uint8_t* mask;  // Null if every step counts. A masked step keeps the state.
    const float *kernel, *recurrent, *bias;
    float* tape;  // What the backward pass needs, aligned to 64 bytes. Null for a prediction.
    // Forward: the initial state, which becomes the final one, and `h` at each step, if wanted.
    // Backward: the gradients of the final state, which become those of the initial one, and those of the outputs.
    float *h, *c, *outputs;
    float *d_x, *d_kernel, *d_recurrent, *d_bias;
};

// A convolution and its pooling: the maximum of each `pool` steps, or with no `pool` the shares of `KernelBank`.
// `filters.py` repeats this layout.
struct Filtering {
    Size batch, steps, channels, taps, filters;
    Size pool, dilations, slots, side, threads, lanes;
    const float* x;
    const float* kernel;  // (dilations, taps * slots + 1, filters), where the last row is the bias.
    const float *ends, *begins;     // (batch, dilations): the steps that count.
    const float *mixing, *spacing;  // (channels, dilations, slots) and (dilations).
    const float *factor, *shift;    // (filters): a maximum becomes max(0, factor * maximum + shift).
    float* results;
};

// The weighted sum of the inner products of pairs or triples of each row's fields. `interactions.py` repeats this layout.
struct Interacting {
    Size batch, fields, dim, order, runs, threads, lanes;
    const float *x, *weights;
    // Each interaction's last field. For each run, the interaction at which it ends, and its other fields.
    const Size *lasts, *ends, *rests;
    float* results;
};

namespace {

Size rounded_up(Size size, Size step) { return (size + step - 1) / step * step; }

// Zeros, aligned for any vector.
class Buffer {
  public:
    explicit Buffer(Size size) : storage_(new float[size + 16]()) {}
    float* data() const { return storage_.get() + (-reinterpret_cast<std::uintptr_t>(storage_.get()) % 64) / 4; }

  private:
    std::unique_ptr<float[]> storage_;
};

// The rows times steps in one product for the weights' gradient, whose operands should stay in the cache.
constexpr Size kDepth = 128;

// Sizes in floats. Units come in blocks of one vector, and a block's four gates lie side by side.
struct Layout {
    explicit Layout(const Problem& p)
        : chunk(std::max<Size>(1, kDepth * p.threads / std::max<Size>(1, p.batch))),
          padded(rounded_up(p.units, p.lanes)),
          blocks(padded / p.lanes),
          inputs(p.units + p.features),
          joined(rounded_up(inputs + 1, p.lanes)),
          per_row((p.steps + 1) * (joined + padded) + p.steps * 4 * padded) {}
    Size chunk;  // The steps whose gradient of the weights is one product.
    Size padded, blocks;
    Size inputs;   // Of [h, x].
    Size joined;   // Of [h, x, 1], padded.
    Size per_row;  // Of the tape.
};

// One thread's rows of the batch, and its memory.
struct Share {
    Size first, rows;
    const float* weights;
    float *scratch, *d_weights;
};

// The weight from entry `k` of [h, x, 1] to `gate` of the first unit, or null where there is none. A GRU has the gates
// (candidate from x, update, reset, candidate from h), so that those which x feeds, and those which h feeds, are adjacent.
template <typename Float>
Float* weights_at(const Problem& p, Float* kernel, Float* recurrent, Size k, int gate) {
    const bool from_h = k < p.units;
    Float* row = from_h ? recurrent : kernel;
    row += (from_h ? k : k - p.units) * (p.is_gru ? 3 : 4) * p.units;
    if (!p.is_gru) return row + gate * p.units;
    return gate == (from_h ? 0 : 3) ? nullptr : row + (gate + 2) % 3 * p.units;
}

// A GRU has a row of biases for x, and one for h. `side` is 0 or 1.
template <typename Float>
Float* bias_at(const Problem& p, Float* bias, int side, int gate) {
    if (!p.is_gru) return side ? nullptr : bias + gate * p.units;
    return gate == (side ? 0 : 3) ? nullptr : bias + (3 * side + (gate + 2) % 3) * p.units;
}

// Where a weight is in the order (block, entry of [h, x, 1], gate, lane).
Size packed_at(const Problem& p, const Layout& l, Size block, Size k, int gate) {
    return ((block * (l.inputs + 1) + k) * 4 + gate) * p.lanes;
}

Size packed_size(const Layout& l) { return (l.inputs + 1) * 4 * l.padded; }

void pack(const Problem& p, const Layout& l, float* packed) {
    for (Size block = 0; block < l.blocks; ++block) {
        const Size unit = block * p.lanes, count = std::min(p.lanes, p.units - unit);
        for (int gate = 0; gate < 4; ++gate) {
            for (Size k = 0; k < l.inputs; ++k)
                if (const float* from = weights_at(p, p.kernel, p.recurrent, k, gate))
                    std::copy_n(from + unit, count, packed + packed_at(p, l, block, k, gate));
            float* to = packed + packed_at(p, l, block, l.inputs, gate);
            for (int side = 0; side < 2; ++side)
                if (const float* from = bias_at(p, p.bias, side, gate))
                    for (Size lane = 0; lane < count; ++lane) to[lane] += from[unit + lane];
        }
    }
}

void unpack(const Problem& p, const Layout& l, const float* packed) {
    for (Size block = 0; block < l.blocks; ++block) {
        const Size unit = block * p.lanes, count = std::min(p.lanes, p.units - unit);
        for (int gate = 0; gate < 4; ++gate) {
            for (Size k = 0; k < l.inputs; ++k)
                if (float* to = weights_at(p, p.d_kernel, p.d_recurrent, k, gate))
                    std::copy_n(packed + packed_at(p, l, block, k, gate), count, to + unit);
            for (int side = 0; side < 2; ++side)
                if (float* to = bias_at(p, p.d_bias, side, gate))
                    std::copy_n(packed + packed_at(p, l, block, l.inputs, gate), count, to + unit);
        }
    }
}

// In the order (panel of four vectors of [h, x], block, gate, lane, entry of the panel).
void pack_transposed(const Problem& p, const Layout& l, float* packed) {
    const Size panel = 4 * p.lanes;
    for (Size k = 0; k < l.inputs; ++k) {
        float* column = packed + k / panel * panel * 4 * l.padded + k % panel;
        for (int gate = 0; gate < 4; ++gate)
            if (const float* from = weights_at(p, p.kernel, p.recurrent, k, gate))
                for (Size unit = 0; unit < p.units; unit += p.lanes)
                    for (Size lane = 0; lane < std::min(p.lanes, p.units - unit); ++lane)
                        column[(4 * unit + gate * p.lanes + lane) * panel] = from[unit + lane];
    }
}

// The steps whose responses are held at once.
constexpr Size kChunk = 48;

Size padded_filters(const Filtering& f) { return rounded_up(f.filters, 4 * f.lanes); }

Size packed_size(const Filtering& f) { return (f.taps * f.slots + 1) * padded_filters(f); }

// In the order (dilation, panel of four vectors of filters, entry, filter). A bank's entries go by slot, then by tap.
void pack_filters(const Filtering& f, float* packed) {
    const Size entries = f.taps * f.slots + 1, panel = 4 * f.lanes;
    for (Size dilation = 0; dilation < f.dilations; ++dilation) {
        for (Size k = 0; k < entries; ++k) {
            const Size entry = f.pool || k + 1 == entries ? k : k % f.slots * f.taps + k / f.slots;
            for (Size i = 0; i < f.filters; i += panel)
                std::copy_n(f.kernel + (dilation * entries + k) * f.filters + i, std::min(panel, f.filters - i),
                            packed + dilation * packed_size(f) + i * entries + entry * panel);
        }
    }
}

// The rows whose interactions are summed at once.
constexpr int kAbreast = 8;

namespace portable {
constexpr int kLanes = 4, kRows = 2;
#include "vectors.h"
#include "recurrence.h"
#include "filters.h"
#include "interactions.h"
}

#if defined(__x86_64__)
#if defined(__clang__)
#pragma clang attribute push(__attribute__((target("avx2,fma"))), apply_to = function)
#else
#pragma GCC push_options
#pragma GCC target("avx2,fma")
#endif
namespace avx2 {
constexpr int kLanes = 8, kRows = 3;
#include "vectors.h"
#include "recurrence.h"
#include "filters.h"
#include "interactions.h"
}
#if defined(__clang__)
#pragma clang attribute pop
#pragma clang attribute push(__attribute__((target("avx512f,fma"))), apply_to = function)
#else
#pragma GCC target("avx512f,fma")
#endif
namespace avx512 {
constexpr int kLanes = 16, kRows = 6;
#include "vectors.h"
#include "recurrence.h"
#include "filters.h"
#include "interactions.h"
}
#if defined(__clang__)
#pragma clang attribute pop
#else
#pragma GCC pop_options
#endif
#else
namespace avx2 = portable;
namespace avx512 = portable;
#endif

void solve(const Filtering& f) {
    const Size held = (rounded_up(kChunk, f.pool ? f.pool : 1) + 4) * padded_filters(f) + f.side * rounded_up(f.side, f.lanes);
    const Size signal = f.slots * (f.pool ? f.steps + f.taps : f.steps * f.taps), slice = rounded_up(held + signal, 16);
    const Buffer weights(f.dilations * packed_size(f)), memory(f.threads * slice);
    pack_filters(f, weights.data());
    const auto run = f.lanes == 16 ? avx512::filter : f.lanes == 8 ? avx2::filter : portable::filter;
    const Size jobs = f.batch * f.dilations;
    in_threads(f.threads, [&](Size i) {
        run(f, weights.data(), jobs * i / f.threads, jobs * (i + 1) / f.threads, memory.data() + i * slice);
    });
}

void solve(const Interacting& p) {
    const Size slice = rounded_up(kAbreast * p.fields * rounded_up(p.dim, p.lanes), 16);
    const Buffer memory(p.threads * slice);
    const auto run = p.lanes == 16 ? avx512::interact : p.lanes == 8 ? avx2::interact : portable::interact;
    in_threads(p.threads, [&](Size i) {
        run(p, p.batch * i / p.threads, p.batch * (i + 1) / p.threads, memory.data() + i * slice);
    });
}

void solve(const Problem& p, bool backward) {
    const Layout l(p);
    const Size most = (p.batch + p.threads - 1) / p.threads, sums = backward ? packed_size(l) : 0;
    const Size scratch = most * (backward ? l.joined + l.padded * (1 + 4 * l.chunk) : 2 * (l.joined + l.padded));
    const Size slice = rounded_up(scratch + sums, 16);
    const Buffer weights(backward ? rounded_up(l.inputs, 4 * p.lanes) * 4 * l.padded : packed_size(l));
    const Buffer memory(p.threads * slice);
    (backward ? pack_transposed : pack)(p, l, weights.data());

    const auto run = p.lanes == 16 ? avx512::run : p.lanes == 8 ? avx2::run : portable::run;
    in_threads(p.threads, [&](Size i) {
        const Size first = p.batch * i / p.threads, rows = p.batch * (i + 1) / p.threads - first;
        float* own = memory.data() + i * slice;
        run(p, l, Share{first, rows, weights.data(), own + sums, own}, backward);
    });

    if (!backward) return;
    float* total = memory.data();
    for (Size i = 1; i < p.threads; ++i)
        for (Size j = 0; j < sums; ++j) total[j] += total[i * slice + j];
    unpack(p, l, total);
}

// Returns 0, or 1 if there is not enough memory.
template <typename... Arguments>
Size status_of_solving(const Arguments&... arguments) {
    try {
        solve(arguments...);
    } catch (const std::bad_alloc&) {
        return 1;
    }
    return 0;
}

}  // namespace

extern "C" {

// The floats in the widest vector that this processor has.
Size keras_seq_lanes() {
#if defined(__x86_64__)
    if (__builtin_cpu_supports("avx512f")) return 16;
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return 8;
#endif
    return 4;
}

Size keras_seq_tape_size(const Problem* p) { return p->batch * Layout(*p).per_row; }

Size keras_seq_run(const Problem* p, Size backward) { return status_of_solving(*p, backward); }

Size keras_seq_filter(const Filtering* f) { return status_of_solving(*f); }

Size keras_seq_interact(const Interacting* p) { return status_of_solving(*p); }
}
