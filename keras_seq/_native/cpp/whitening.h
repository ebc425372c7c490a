// The front of `Conv1DLSTM`: standardises raw signals, finds their lengths, and appends their whitened channels.

namespace whitening {

struct Arguments {
    Size batch, steps, channels, taps, threads;
    const float* x;        // (batch, steps, channels), with NaN for what is missing.
    const float* mean;     // (channels)
    const float* scale;    // (channels)
    const float* filters;  // (taps, channels). The last tap multiplies the present step.
    const float* limit;    // One number, at which a whitened value is clipped.
    float* outputs;        // (batch, steps, 2 * channels)
    float* lengths;        // (batch): the steps before any trailing all-NaN ones, and at least 1.
};

// `residuals[step]` is the filter's output for the window that begins at `values[step]`.
inline void apply_filter(const Arguments& a, Size channel, const float* values, float* residuals) {
    const Vector limit = broadcast(*a.limit);
    for (Size step = 0; step < a.steps; step += kLanes) {
        Vector sum{};
        for (Size tap = 0; tap < a.taps; ++tap)
            sum += a.filters[tap * a.channels + channel] * load(values + step + tap);
        store(residuals + step, smaller(limit, larger(-limit, sum)));
    }
}

// Writes one channel of one signal and its whitened copy, and returns its length without trailing NaN.
inline Size whiten_channel(const Arguments& a, Size signal, Size channel, float* history, float* residuals) {
    const float* x = a.x + signal * a.steps * a.channels + channel;
    const float mean = a.mean[channel];
    const float scale = a.scale[channel];
    float* __restrict values = history + a.taps - 1;  // What lies before stays zero.
    for (Size step = 0; step < a.steps; ++step) {
        const float raw = x[step * a.channels];
        values[step] = ((std::isnan(raw) ? mean : raw) - mean) / scale;
    }
    apply_filter(a, channel, history, residuals);

    float* outputs = a.outputs + signal * a.steps * 2 * a.channels + channel;
    Size length = 0;
    Size last_gap = -1;
    for (Size step = 0; step < a.steps; ++step) {
        if (std::isnan(x[step * a.channels])) {
            last_gap = step;
        } else {
            length = step + 1;
        }
        const bool window_is_whole = step - last_gap >= a.taps;
        outputs[step * 2 * a.channels] = values[step];
        outputs[step * 2 * a.channels + a.channels] = window_is_whole ? residuals[step] : 0;
    }
    return length;
}

inline void forward(const Arguments& a) {
    const Buffer histories(a.taps + a.steps + kLanes, a.threads);
    const Buffer residuals(a.steps + kLanes, a.threads);
    in_parallel(a.threads, a.batch, [&](Size signal, Size seat) {
        Size length = 1;
        for (Size channel = 0; channel < a.channels; ++channel) {
            length = std::max(length, whiten_channel(a, signal, channel, histories.data(seat), residuals.data(seat)));
        }
        a.lengths[signal] = length;
    });
}

EXPORT(whitening, forward)

}  // namespace whitening
