// tanh and the sigmoid on vectors, to a few units in the last place. NaN stays NaN.

// The product of two exponentials must stay finite.
constexpr float kMaxExponent = 40.0f;
// From here on, tanh and the sigmoid are 1 in float32.
constexpr float kSaturation = 20.0f;

// e^x - 1, as 2^n * e^r - 1 with a whole n and a small r.
INLINE Vector exp_minus_one(Vector x) {
    constexpr float kLog2OfE = 1.44269504f;
    constexpr float kLogOf2 = 0.693147181f;
    // Adding 1.5 * 2^23 rounds to a whole number and leaves it in the low bits. 127 is the exponent's bias.
    constexpr float kRounder = 12582912.0f + 127.0f;

    x = smaller(broadcast(kMaxExponent), x);
    x = larger(broadcast(-kMaxExponent), x);
    const Vector rounded = x * kLog2OfE + kRounder;
    const Vector two_to_the_n = (Vector)((BitsVector)rounded << 23);
    const Vector r = x - (rounded - kRounder) * kLogOf2;

    Vector taylor = r * (1.0f / 720) + 1.0f / 120;
    taylor = taylor * r + 1.0f / 24;
    taylor = taylor * r + 1.0f / 6;
    taylor = taylor * r + 1.0f / 2;
    const Vector exp_r_minus_one = taylor * r * r + r;
    return two_to_the_n * exp_r_minus_one + (two_to_the_n - 1.0f);
}

INLINE Vector tanh_of(Vector x) {
    const Vector numerator = exp_minus_one(x + x);
    return numerator / (numerator + 2.0f);
}

// Sets an activation exactly to its limit where `x` is far from 0. Its slope is then exactly 0, however large the input
// by which the gradient multiplies it. The shared divisions below would miss the limit by a rounding.
INLINE Vector saturated(Vector x, Vector activation, float lower_limit) {
    activation = x > kSaturation ? broadcast(1.0f) : activation;
    return x < -kMaxExponent ? broadcast(lower_limit) : activation;
}

// The next two functions activate two gates in place with one division, which is the slowest step.
INLINE void apply_sigmoids(Vector& a, Vector& b) {
    const Vector denominator_a = exp_minus_one(-a) + 2.0f;
    const Vector denominator_b = exp_minus_one(-b) + 2.0f;
    const Vector inverse = 1.0f / (denominator_a * denominator_b);
    a = saturated(a, inverse * denominator_b, 0.0f);
    b = saturated(b, inverse * denominator_a, 0.0f);
}

INLINE void apply_tanh_and_sigmoid(Vector& a, Vector& b) {
    const Vector numerator_a = exp_minus_one(a + a);
    const Vector denominator_a = numerator_a + 2.0f;
    const Vector denominator_b = exp_minus_one(-b) + 2.0f;
    const Vector inverse = 1.0f / (denominator_a * denominator_b);
    a = saturated(a, numerator_a * denominator_b * inverse, -1.0f);
    b = saturated(b, denominator_a * inverse, 0.0f);
}
