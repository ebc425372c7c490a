// A convolution with "same" padding and no bias, followed by max pooling, and its gradient.

namespace pooled_convolution {

struct Arguments {
    Size batch, steps, channels, taps, filters, pool, threads;
    const float* x;        // (batch, steps, channels)
    const float* kernel;   // (taps, channels, filters)
    const float* lengths;  // (batch). Later steps count as zeros, and pools past them give zeros.
    // (filters), or null. If given, a maximum becomes max(0, factor * maximum + shift).
    const float* factor;
    const float* shift;
    // (batch, pools, filters). The forward pass writes the maxima, and the backward pass reads their gradient.
    float* pooled;
    // The same shape: which step of its pool each maximum came from. Null if no gradient is wanted.
    std::uint8_t* winners;
    float* d_x;
    float* d_kernel;
};

INLINE Size pools_of(const Arguments& a) { return divided_up(a.steps, a.pool); }
INLINE Size length_of(const Arguments& a, Size signal) { return clamped(a.lengths[signal], 0, a.steps); }
INLINE Size left_padding(const Arguments& a) { return (a.taps - 1) / 2 * a.channels; }

// The inputs of one step, which lie side by side.
INLINE Size window_size(const Arguments& a) { return a.taps * a.channels; }

// Room for a signal with zeros on both sides, and for reading its last window in whole vectors.
INLINE Size padded_size(const Arguments& a) { return (a.steps + a.taps) * a.channels + kLanes; }

inline void copy_with_padding(const Arguments& a, Size signal, float* padded) {
    const Size values = length_of(a, signal) * a.channels;
    const Size end = left_padding(a) + values;
    set_to_zero(padded, left_padding(a));
    copy(padded + left_padding(a), a.x + signal * a.steps * a.channels, values);
    set_to_zero(padded + end, padded_size(a) - end);
}

// Takes the maxima of one pool of `steps` responses, and writes them at `place`. Of equal ones, the first wins.
INLINE void take_maxima(const Arguments& a, const float* responses, Size stride, Size steps, Size place) {
    typedef std::uint8_t ByteVector __attribute__((vector_size(kLanes)));
    for (Size filter = 0; filter < a.filters; filter += kLanes) {
        Vector maxima = load(responses + filter);
        BitsVector winners{};
        for (Size step = 1; step < steps; ++step) {
            const Vector candidates = load(responses + step * stride + filter);
            winners = candidates > maxima ? BitsVector{} + std::uint32_t(step) : winners;
            maxima = larger(candidates, maxima);
        }
        const ByteVector bytes = __builtin_convertvector(winners, ByteVector);
        if (filter + kLanes <= a.filters) {
            store(a.pooled + place + filter, maxima);
            if (a.winners) std::memcpy(a.winners + place + filter, &bytes, kLanes);
        } else {
            std::memcpy(a.pooled + place + filter, &maxima, (a.filters - filter) * sizeof(float));
            if (a.winners) std::memcpy(a.winners + place + filter, &bytes, a.filters - filter);
        }
    }
}

INLINE void scale_and_rectify(const Arguments& a, float* __restrict maxima) {
    for (Size filter = 0; filter < a.filters; ++filter) {
        const float value = maxima[filter] * a.factor[filter] + a.shift[filter];
        maxima[filter] = value < 0 ? 0 : value;
    }
}

// A whole number of pools.
INLINE Size steps_at_once(const Arguments& a) { return rounded_up(kResponseSteps, a.pool); }

inline void forward_signal(const Arguments& a, const PackedFilters& weights, Size signal, float* x, float* responses) {
    const Window window{a.channels, 1, 0, window_size(a), 1};
    const Size length = length_of(a, signal);
    const Size stride = weights.padded_filters;
    copy_with_padding(a, signal, x);

    Size place = signal * pools_of(a) * a.filters;
    const Size end = place + pools_of(a) * a.filters;
    for (Size start = 0; start < length; start += steps_at_once(a)) {
        const Size steps = std::min(steps_at_once(a), length - start);
        convolve(weights, window, x + start * a.channels, steps, responses);
        for (Size step = 0; step < steps; step += a.pool) {
            take_maxima(a, responses + step * stride, stride, std::min(a.pool, steps - step), place);
            if (a.factor) scale_and_rectify(a, a.pooled + place);
            place += a.filters;
        }
    }
    set_to_zero(a.pooled + place, end - place);
}

inline void forward(const Arguments& a) {
    PackedFilters weights(window_size(a), a.filters);
    for (Size entry = 0; entry < window_size(a); ++entry) weights.set(entry, a.kernel + entry * a.filters);
    const Buffer signals(padded_size(a), a.threads);
    const Buffer responses(steps_at_once(a) * weights.padded_filters, a.threads);
    in_parallel(a.threads, a.batch, [&](Size signal, Size seat) {
        forward_signal(a, weights, signal, signals.data(seat), responses.data(seat));
    });
}

// Only the step that won a pool has a gradient. So the backward pass adds up rows of weights, or windows of the
// signal, for the winners alone, and has `pool` times less to multiply than a dense one.

// One term of such a sum: where its row begins, and what multiplies it.
struct Term {
    std::int32_t offset;
    float factor;
};

// Adds the terms' rows to `Width` vectors of `sum`.
template <int Width>
INLINE void add_vectors(const Term* terms, Size count, const float* rows, float* sum) {
    // Narrow rows get two sums that take turns, so that each addition need not wait for the one before.
    constexpr int kChains = Width > 2 ? 1 : 2;
    Vector sums[kChains][Width] = {};
    for (Size i = 0; i < count; i += kChains) {
    UNROLLED for (int chain = 0; chain < kChains; ++chain) {
            if (i + chain == count) break;
            const Term term = terms[i + chain];
            const float* row = rows + term.offset;
            UNROLLED for (int v = 0; v < Width; ++v) sums[chain][v] += term.factor * load(row + v * kLanes);
        }
    }
    UNROLLED for (int v = 0; v < Width; ++v) {
        if constexpr (kChains == 2) sums[0][v] += sums[1][v];
        add_to(sum + v * kLanes, sums[0][v]);
    }
}

// Adds the terms' rows, each of `vectors` vectors, to `sum`.
template <int Width = 5>
INLINE void add_rows(const Term* terms, Size count, const float* rows, Size vectors, float* sum) {
    for (; vectors >= Width; vectors -= Width) {
        add_vectors<Width>(terms, count, rows, sum);
        rows += Width * kLanes;
        sum += Width * kLanes;
    }
    if constexpr (Width > 1) add_rows<Width - 1>(terms, count, rows, vectors, sum);
}

// The gradients of one share of the batch. Weights and their gradients are (filters, window size in whole vectors).
class Gradients {
  public:
    Gradients(const Arguments& a, const float* weights, float* d_weights)
        : a(a), vectors_(divided_up(window_size(a), kLanes)), weights_(weights), d_weights_(d_weights),
          x_(padded_size(a)), d_x_(padded_size(a)), terms_(std::max(kPoolsAtOnce, a.pool * a.filters)),
          counts_(a.pool) {}

    void add_signal(Size signal) {
        const Size length = length_of(a, signal);
        const Size pools = divided_up(length, a.pool);
        const Size place = signal * pools_of(a) * a.filters;
        copy_with_padding(a, signal, x_.data());
        set_to_zero(d_x_.data(), padded_size(a));
        for (Size first = 0; first < pools; first += kPoolsAtOnce) {
            add_to_weights(place + first * a.filters, first * a.pool, std::min(kPoolsAtOnce, pools - first));
        }
        for (Size pool = 0; pool < pools; ++pool) add_to_inputs(place + pool * a.filters, pool * a.pool);

        float* d_x = a.d_x + signal * a.steps * a.channels;
        copy(d_x, d_x_.data() + left_padding(a), length * a.channels);
        set_to_zero(d_x + length * a.channels, (a.steps - length) * a.channels);
    }

  private:
    // The part of the signal that these cover stays in the cache while all filters read it.
    static constexpr Size kPoolsAtOnce = 32;

    // Each filter gains the windows at which it won, in the pools from `place` and `first_step` on.
    void add_to_weights(Size place, Size first_step, Size pools) {
        const float* x = x_.data() + first_step * a.channels;
        Term* __restrict terms = terms_.data();
        for (Size filter = 0; filter < a.filters; ++filter) {
            for (Size pool = 0; pool < pools; ++pool) {
                const Size i = place + pool * a.filters + filter;
                const Size step = pool * a.pool + a.winners[i];
                terms[pool] = {std::int32_t(step * a.channels), a.pooled[i]};
            }
            add_rows(terms, pools, x, vectors_, d_weights_ + filter * vectors_ * kLanes);
        }
    }

    // The window of each step of one pool gains the weights of the filters that won there.
    void add_to_inputs(Size place, Size first_step) {
        Term* __restrict terms = terms_.data();
        Size* __restrict counts = counts_.data();
        std::fill_n(counts, a.pool, 0);
        for (Size filter = 0; filter < a.filters; ++filter) {
            const Size step = a.winners[place + filter];
            const Term term{std::int32_t(filter * vectors_ * kLanes), a.pooled[place + filter]};
            terms[step * a.filters + counts[step]] = term;
            ++counts[step];
        }
        for (Size step = 0; step < a.pool; ++step) {
            if (counts[step] == 0) continue;
            float* d_window = d_x_.data() + (first_step + step) * a.channels;
            add_rows(terms + step * a.filters, counts[step], weights_, vectors_, d_window);
        }
    }

    const Arguments& a;
    Size vectors_;
    const float* weights_;
    float* d_weights_;
    Buffer x_;
    Buffer d_x_;
    std::vector<Term> terms_;
    std::vector<Size> counts_;
};

inline void backward(const Arguments& a) {
    const Size row_size = rounded_up(window_size(a), kLanes);
    const Buffer weights(a.filters * row_size);
    for (Size entry = 0; entry < window_size(a); ++entry) {
        for (Size filter = 0; filter < a.filters; ++filter) {
            weights.data()[filter * row_size + entry] = a.kernel[entry * a.filters + filter];
        }
    }

    const Buffer d_weights(a.filters * row_size, a.threads);
    std::vector<Gradients> gradients;
    gradients.reserve(a.threads);
    for (Size i = 0; i < a.threads; ++i) gradients.emplace_back(a, weights.data(), d_weights.data(i));
    in_parallel(a.threads, a.threads, [&](Size i, Size) {
        const Share share(i, a.threads, a.batch);
        for (Size signal = share.first; signal < share.end; ++signal) gradients[i].add_signal(signal);
    });

    const float* total = d_weights.sum_of_slices(a.threads);
    for (Size entry = 0; entry < window_size(a); ++entry) {
        for (Size filter = 0; filter < a.filters; ++filter) {
            a.d_kernel[entry * a.filters + filter] = total[filter * row_size + entry];
        }
    }
}

EXPORT(pooled_convolution_forward, forward)
EXPORT(pooled_convolution_backward, backward)

}  // namespace pooled_convolution
