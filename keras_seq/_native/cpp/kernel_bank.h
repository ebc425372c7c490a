// The pooled responses of `KernelBank`'s dilated kernels. The layer's docstring describes the features.

namespace kernel_bank {

// A response is clipped to the range from 0, for below its threshold, to this, for above it.
constexpr float kAbove = 6.0f;

struct Arguments {
    // Each dilation mixes the channels into `slots`. The first `side` kernels are paired with the last `side`.
    Size batch, steps, channels, taps, kernels, dilations, slots, side, threads;
    const float* x;        // (batch, steps, channels)
    const float* weights;  // (dilations, taps * slots + 1, kernels), where the last row is the bias.
    const float* mixing;   // (channels, dilations, slots)
    const float* spacing;  // (dilations): the steps between two taps.
    // (batch, dilations): the steps that count.
    const float* begins;
    const float* ends;
    // (batch, dilations, 2 * kernels + side * side): the shares of steps at which a kernel is above, at which it is
    // above there or at the next step, and at which both of a pair are above.
    float* shares;
};

// Adds the products of some kernels' responses, which are the tile's rows, with one vector of other kernels' responses.
struct PairTiles {
    const float* left;
    const float* right;
    Size steps;
    Size response_stride;
    float* sums;
    Size sum_stride;

    template <int Rows>
    NOT_INLINED void tile(Size top) const {
        Vector products[Rows] = {};
        for (Size step = 0; step < steps; ++step) {
            const Vector others = load(right + step * response_stride);
            const float* own = left + step * response_stride + top;
        UNROLLED for (int row = 0; row < Rows; ++row) products[row] += own[row] * others;
        }
        UNROLLED for (int row = 0; row < Rows; ++row) add_to(sums + (top + row) * sum_stride, products[row]);
    }
};

// One thread's working memory, and what it does with one dilation of one signal.
class Worker {
  public:
    explicit Worker(const Arguments& a)
        : a(a), stride_(rounded_up(a.kernels, kPanel)), pair_stride_(rounded_up(a.side, kLanes)),
          mixed_(a.slots * a.steps * a.taps), responses_((kResponseSteps + 1) * stride_), above_(stride_),
          either_(stride_), both_(a.side * pair_stride_) {}

    void run(const PackedFilters& weights, Size signal, Size dilation) {
        const Size job = signal * a.dilations + dilation;
        const Size end = clamped(a.ends[job], 0, a.steps - 1);
        const Size begin = clamped(a.begins[job], 0, end);
        const Size spacing = clamped(a.spacing[dilation], 0, a.steps);
        const Size reach = a.taps / 2 * spacing;
        const Size span = a.steps + 2 * reach;
        mix_channels(signal, dilation, reach, span);

        set_to_zero(above_.data(), stride_);
        set_to_zero(either_.data(), stride_);
        set_to_zero(both_.data(), a.side * pair_stride_);
        const Window window{1, a.slots, span, a.taps, spacing};
        for (Size start = begin; start < end; start += kResponseSteps - 1) {
            const Size steps = std::min(kResponseSteps - 1, end - start);
            convolve(weights, window, mixed_.data() + start, steps + 1, responses_.data());
            clip_and_count(steps);
            count_pairs(steps);
        }
        write_shares(job, end - begin);
    }

  private:
    // Fills `mixed_`, as (slots, span), with `reach` zeros on either side of the signal.
    void mix_channels(Size signal, Size dilation, Size reach, Size span) {
        set_to_zero(mixed_.data(), a.slots * span);
        for (Size channel = 0; channel < a.channels; ++channel) {
            const float* __restrict from = a.x + signal * a.steps * a.channels + channel;
            for (Size slot = 0; slot < a.slots; ++slot) {
                const float weight = a.mixing[(channel * a.dilations + dilation) * a.slots + slot];
                if (weight == 0) continue;
                float* __restrict to = mixed_.data() + slot * span + reach;
                for (Size step = 0; step < a.steps; ++step) to[step] += weight * from[step * a.channels];
            }
        }
    }

    INLINE static Vector clip_in_place(float* responses) {
        const Vector clipped = smaller(larger(load(responses), Vector{}), broadcast(kAbove));
        store(responses, clipped);
        return clipped;
    }

    // There is one more response than `steps`, so that the last step has a next.
    void clip_and_count(Size steps) {
        for (Size kernel = 0; kernel < a.kernels; kernel += kLanes) {
            float* responses = responses_.data() + kernel;
            Vector above{};
            Vector either{};
            Vector now = clip_in_place(responses);
            for (Size step = 1; step <= steps; ++step) {
                const Vector next = clip_in_place(responses + step * stride_);
                above += now;
                either += larger(now, next);
                now = next;
            }
            add_to(above_.data() + kernel, above);
            add_to(either_.data() + kernel, either);
        }
    }

    void count_pairs(Size steps) {
        const float* first_kernels = responses_.data();
        const float* last_kernels = first_kernels + a.kernels - a.side;
        for (Size i = 0; i < a.side; i += kLanes) {
            const PairTiles tiles{first_kernels, last_kernels + i, steps, stride_, both_.data() + i, pair_stride_};
            for_each_tile(tiles, a.side);
        }
    }

    void write_shares(Size job, Size steps) const {
        const float factor = steps > 0 ? 1.0f / (kAbove * steps) : 0.0f;
        float* above = a.shares + job * (2 * a.kernels + a.side * a.side);
        float* either = above + a.kernels;
        float* both = either + a.kernels;
        for (Size kernel = 0; kernel < a.kernels; ++kernel) {
            above[kernel] = above_.data()[kernel] * factor;
            either[kernel] = either_.data()[kernel] * factor;
        }
        for (Size i = 0; i < a.side; ++i) {
            const float* sums = both_.data() + i * pair_stride_;
            for (Size j = 0; j < a.side; ++j) both[i * a.side + j] = sums[j] * factor / kAbove;
        }
    }

    const Arguments& a;
    Size stride_;
    Size pair_stride_;
    Buffer mixed_;
    Buffer responses_;
    Buffer above_;
    Buffer either_;
    Buffer both_;
};

// The given weights go by tap and then by slot, and a window reads them by slot and then by tap.
inline PackedFilters pack_dilation(const Arguments& a, Size dilation) {
    const Size inputs = a.taps * a.slots;
    const float* weights = a.weights + dilation * (inputs + 1) * a.kernels;
    PackedFilters packed(inputs, a.kernels);
    for (Size tap = 0; tap < a.taps; ++tap) {
        for (Size slot = 0; slot < a.slots; ++slot) {
            packed.set(slot * a.taps + tap, weights + (tap * a.slots + slot) * a.kernels);
        }
    }
    packed.set(inputs, weights + inputs * a.kernels);
    return packed;
}

inline void forward(const Arguments& a) {
    std::vector<PackedFilters> weights;
    for (Size dilation = 0; dilation < a.dilations; ++dilation) weights.push_back(pack_dilation(a, dilation));
    std::vector<Worker> workers;
    for (Size seat = 0; seat < a.threads; ++seat) workers.emplace_back(a);
    in_parallel(a.threads, a.batch * a.dilations, [&](Size job, Size seat) {
        const Size dilation = job % a.dilations;
        workers[seat].run(weights[dilation], job / a.dilations, dilation);
    });
}

EXPORT(kernel_bank, forward)

}  // namespace kernel_bank
