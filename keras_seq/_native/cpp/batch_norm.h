// Batch normalisation by the batch's own statistics, followed by ReLU, and its gradient.

namespace batch_norm {

struct Arguments {
    Size batch, steps, features, threads;
    const float* x;        // (batch, steps, features)
    const float* lengths;  // (batch). Later steps are not counted, and give zeros.
    const float* gamma;
    const float* beta;
    const float* epsilon;  // One number.
    // (features). The forward pass writes them, and the backward pass reads them.
    float* mean;
    float* variance;
    // Shaped like `x`. The forward pass writes the outputs, and the backward pass reads their gradient.
    float* outputs;
    float* d_x;
    float* d_gamma;
    float* d_beta;
};

INLINE Size length_of(const Arguments& a, Size signal) { return clamped(a.lengths[signal], 0, a.steps); }

// The steps of the batch that count, and at least 1.
inline double count_steps(const Arguments& a) {
    Size count = 0;
    for (Size signal = 0; signal < a.batch; ++signal) count += length_of(a, signal);
    return std::max<Size>(count, 1);
}

// Calls `visit(place, share)` with the place in `x` of each step that counts.
template <typename Visit>
void for_each_step(const Arguments& a, const Visit& visit) {
    in_parallel(a.threads, a.threads, [&](Size i, Size) {
        const Share share(i, a.threads, a.batch);
        for (Size signal = share.first; signal < share.end; ++signal) {
            const Size length = length_of(a, signal);
            for (Size step = 0; step < length; ++step) visit((signal * a.steps + step) * a.features, i);
        }
    });
}

inline void zero_past_the_ends(const Arguments& a, float* array) {
    for (Size signal = 0; signal < a.batch; ++signal) {
        const Size length = length_of(a, signal);
        set_to_zero(array + (signal * a.steps + length) * a.features, (a.steps - length) * a.features);
    }
}

// A sum for each feature, which each share adds to apart. Double precision keeps the variance of a large mean.
class FeatureSums {
  public:
    explicit FeatureSums(const Arguments& a)
        : shares_(a.threads), stride_(a.features + kFloatsPerCacheLine), values_(shares_ * stride_) {}

    double* of_share(Size share) { return values_.data() + share * stride_; }

    double total(Size feature) const {
        double sum = 0;
        for (Size share = 0; share < shares_; ++share) sum += values_[share * stride_ + feature];
        return sum;
    }

  private:
    Size shares_;
    Size stride_;
    std::vector<double> values_;
};

// Before the ReLU, an output is `(x - mean) * factor + beta`.
inline std::vector<float> factors_of(const Arguments& a) {
    std::vector<float> factors(a.features);
    for (Size i = 0; i < a.features; ++i) factors[i] = a.gamma[i] / std::sqrt(a.variance[i] + *a.epsilon);
    return factors;
}

inline void find_statistics(const Arguments& a) {
    FeatureSums values(a);
    FeatureSums squares(a);
    for_each_step(a, [&](Size place, Size share) {
        double* __restrict value_sums = values.of_share(share);
        double* __restrict square_sums = squares.of_share(share);
        for (Size i = 0; i < a.features; ++i) {
            const double value = a.x[place + i];
            value_sums[i] += value;
            square_sums[i] += value * value;
        }
    });
    const double count = count_steps(a);
    for (Size i = 0; i < a.features; ++i) {
        const double mean = values.total(i) / count;
        a.mean[i] = mean;
        a.variance[i] = std::max(squares.total(i) / count - mean * mean, 0.0);
    }
}

inline void forward(const Arguments& a) {
    find_statistics(a);
    const std::vector<float> factors = factors_of(a);
    for_each_step(a, [&](Size place, Size) {
        float* __restrict outputs = a.outputs + place;
        for (Size i = 0; i < a.features; ++i) {
            const float value = (a.x[place + i] - a.mean[i]) * factors[i] + a.beta[i];
            outputs[i] = value < 0 ? 0 : value;
        }
    });
    zero_past_the_ends(a, a.outputs);
}

inline void backward(const Arguments& a) {
    // First `d_x` holds the gradient that passes the ReLU.
    const std::vector<float> factors = factors_of(a);
    FeatureSums passed(a);
    FeatureSums passed_times_centred(a);
    for_each_step(a, [&](Size place, Size share) {
        double* __restrict passed_sums = passed.of_share(share);
        double* __restrict product_sums = passed_times_centred.of_share(share);
        float* __restrict d_x = a.d_x + place;
        for (Size i = 0; i < a.features; ++i) {
            const float centred = a.x[place + i] - a.mean[i];
            const float upstream = a.outputs[place + i];
            d_x[i] = centred * factors[i] + a.beta[i] > 0 ? upstream : 0;
        }
        for (Size i = 0; i < a.features; ++i) {
            passed_sums[i] += d_x[i];
            product_sums[i] += d_x[i] * (a.x[place + i] - a.mean[i]);
        }
    });

    // Every input also moves the mean and the variance.
    const double count = count_steps(a);
    std::vector<float> through_mean(a.features);
    std::vector<float> through_variance(a.features);
    for (Size i = 0; i < a.features; ++i) {
        const double variance = a.variance[i] + *a.epsilon;
        a.d_beta[i] = passed.total(i);
        a.d_gamma[i] = passed_times_centred.total(i) / std::sqrt(variance);
        through_mean[i] = passed.total(i) / count;
        through_variance[i] = passed_times_centred.total(i) / count / variance;
    }
    for_each_step(a, [&](Size place, Size) {
        float* __restrict d_x = a.d_x + place;
        for (Size i = 0; i < a.features; ++i) {
            const float centred = a.x[place + i] - a.mean[i];
            d_x[i] = factors[i] * (d_x[i] - through_mean[i] - centred * through_variance[i]);
        }
    });
    zero_past_the_ends(a, a.d_x);
}

EXPORT(batch_norm_forward, forward)
EXPORT(batch_norm_backward, backward)

}  // namespace batch_norm
