// One thread's part of a convolution that is pooled as it is computed, so that its responses never leave the cache.
// `kernel.cpp` includes this once for each instruction set.

INLINE Vector larger(Vector a, Vector b) { return a > b ? a : b; }

// Where a step's inputs lie: `groups` runs of `depth` values, each with its stride.
struct Window {
    Size step_stride, groups, group_stride, depth, stride;
};

// The responses of `Width` vectors of filters, whose biases follow their weights.
template <int Width>
struct Respond {
    const Window& w;
    const float *x, *weights;
    const Size padded;
    float* responses;

    template <int Rows>
    __attribute__((noinline)) void tile(Size top) const {
        Vector z[Rows][4];
        UNROLLED for (int row = 0; row < Rows; ++row)
            UNROLLED for (int v = 0; v < Width; ++v) z[row][v] = load(weights + w.groups * w.depth * kPanel + v * kLanes);
        for (Size group = 0; group < w.groups; ++group)
            multiply<Rows, 0, Width>(z, x + top * w.step_stride + group * w.group_stride, w.step_stride, w.stride,
                                     weights + group * w.depth * kPanel, w.depth);
        UNROLLED for (int row = 0; row < Rows; ++row)
            UNROLLED for (int v = 0; v < Width; ++v) store(responses + (top + row) * padded + v * kLanes, z[row][v]);
    }
};

// Fills (steps, padded filters), from the step at `x` on.
INLINE void respond(const Filtering& f, const Window& w, const float* x, const float* weights, Size steps, float* to) {
    const Size padded = padded_filters(f);
    for (Size first = 0; first < f.filters; first += kPanel, weights += (w.groups * w.depth + 1) * kPanel) {
        const Size left = f.filters - first;
        if (left > 3 * kLanes) in_tiles(Respond<4>{w, x, weights, padded, to + first}, steps);
        else if (left > 2 * kLanes) in_tiles(Respond<3>{w, x, weights, padded, to + first}, steps);
        else in_tiles(Respond<2>{w, x, weights, padded, to + first}, steps);
    }
}

INLINE Size within(float value, Size low, Size high) { return value >= high ? high : value > low ? Size(value) : low; }

void max_pooled(const Filtering& f, const float* weights, Size signal, float* scratch) {
    const Size length = within(f.ends[signal], 0, f.steps), padded = padded_filters(f);
    const Size pools = (f.steps + f.pool - 1) / f.pool, chunk = rounded_up(kChunk, f.pool);
    float *responses = scratch, *x = responses + chunk * padded, *out = f.results + signal * pools * f.filters;
    std::memset(x, 0, (f.steps + f.taps) * f.channels * sizeof(float));
    copy(x + (f.taps - 1) / 2 * f.channels, f.x + signal * f.steps * f.channels, length * f.channels);
    const Window window{f.channels, 1, 0, f.taps * f.channels, 1};
    Size done = 0;
    for (Size start = 0; start < length; start += chunk) {
        const Size count = length - start < chunk ? length - start : chunk;
        respond(f, window, x + start * f.channels, weights, count, responses);
        for (Size step = 0; step < count; step += f.pool, ++done) {
            float* first = responses + step * padded;
            for (Size next = 1; next < f.pool && step + next < count; ++next)
                for (Size i = 0; i < f.filters; i += kLanes)
                    store(first + i, larger(load(first + i), load(first + next * padded + i)));
            float* __restrict to = out + done * f.filters;
            for (Size i = 0; i < f.filters; ++i) {
                const float value = first[i] * f.factor[i] + f.shift[i];
                to[i] = value < 0 ? 0 : value;
            }
        }
    }
    std::memset(out + done * f.filters, 0, (pools - done) * f.filters * sizeof(float));
}

// Adds the products of the first `side` filters' responses, which are its rows, with one vector of the last `side`.
struct Coincide {
    const float *left, *right;
    const Size steps, stride, width;
    float* sums;

    template <int Rows>
    __attribute__((noinline)) void tile(Size top) const {
        Vector both[Rows] = {};
        for (Size step = 0; step < steps; ++step) {
            const Vector other = load(right + step * stride);
            UNROLLED for (int row = 0; row < Rows; ++row) both[row] += left[step * stride + top + row] * other;
        }
        UNROLLED for (int row = 0; row < Rows; ++row)
            store(sums + (top + row) * width, load(sums + (top + row) * width) + both[row]);
    }
};

// Clips the responses of `steps` + 1 steps to [0, 6]. Adds them to `above`, and the larger of each two to `either`.
INLINE void tally(float* responses, Size steps, Size stride, float* above, float* either) {
    const Vector six = Vector{} + 6.0f;
    Vector ones{}, twos{}, before{};
    for (Size step = 0; step <= steps; ++step, responses += stride) {
        Vector now = larger(load(responses), Vector{});
        now = now < six ? now : six;
        store(responses, now);
        if (step) ones += before, twos += larger(before, now);
        before = now;
    }
    store(above, load(above) + ones);
    store(either, load(either) + twos);
}

// One dilation of `KernelBank` on one signal. Its result is `above`, `either` and `both`, one after another.
void shares(const Filtering& f, const float* weights, Size signal, Size dilation, float* scratch) {
    const Size padded = padded_filters(f), width = rounded_up(f.side, kLanes), place = signal * f.dilations + dilation;
    const Size spacing = within(f.spacing[dilation], 0, f.steps), reach = f.taps / 2 * spacing, span = f.steps + 2 * reach;
    const Size end = within(f.ends[place], 0, f.steps - 1), begin = within(f.begins[place], 0, end);
    float *above = scratch, *either = above + padded, *both = either + padded, *responses = both + f.side * width;
    float* mixed = responses + (kChunk + 2) * padded;  // (slots, span)
    std::memset(above, 0, (responses - above) * sizeof(float));
    std::memset(mixed, 0, f.slots * span * sizeof(float));
    for (Size channel = 0; channel < f.channels; ++channel) {
        for (Size slot = 0; slot < f.slots; ++slot) {
            const float share = f.mixing[(channel * f.dilations + dilation) * f.slots + slot];
            const float* __restrict from = f.x + signal * f.steps * f.channels + channel;
            float* __restrict to = mixed + slot * span + reach;
            for (Size step = 0; share && step < f.steps; ++step) to[step] += share * from[step * f.channels];
        }
    }
    const Window window{1, f.slots, span, f.taps, spacing};
    for (Size start = begin; start < end; start += kChunk - 1) {
        const Size count = end - start < kChunk - 1 ? end - start : kChunk - 1;
        respond(f, window, mixed + start, weights, count + 1, responses);
        for (Size i = 0; i < f.filters; i += kLanes) tally(responses + i, count, padded, above + i, either + i);
        for (Size i = 0; i < f.side; i += kLanes)
            in_tiles(Coincide{responses, responses + f.filters - f.side + i, count, padded, width, both + i}, f.side);
    }
    const float factor = end > begin ? 1.0f / (6 * (end - begin)) : 0.0f;
    float* out = f.results + place * (2 * f.filters + f.side * f.side);
    for (Size i = 0; i < f.filters; ++i) out[i] = above[i] * factor, out[f.filters + i] = either[i] * factor;
    for (Size i = 0; i < f.side; ++i)
        for (Size j = 0; j < f.side; ++j) out[2 * f.filters + i * f.side + j] = both[i * width + j] * factor / 6;
}

// A job is one dilation of one signal.
void filter(const Filtering& f, const float* weights, Size first, Size end, float* scratch) {
    for (Size job = first; job < end; ++job) {
        if (f.pool) max_pooled(f, weights, job, scratch);
        else shares(f, weights + job % f.dilations * packed_size(f), job / f.dilations, job % f.dilations, scratch);
    }
}
