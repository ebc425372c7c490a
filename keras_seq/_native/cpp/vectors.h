// Vectors of floats, as GCC and Clang provide them. Arithmetic, comparisons and `?:` work lane by lane.

constexpr Size kLanes = LANES;

typedef float Vector __attribute__((vector_size(4 * kLanes)));
typedef std::uint32_t BitsVector __attribute__((vector_size(4 * kLanes)));
typedef float UnalignedVector __attribute__((vector_size(4 * kLanes), aligned(4), may_alias));

INLINE Vector load(const float* from) { return *reinterpret_cast<const UnalignedVector*>(from); }
INLINE void store(float* to, Vector value) { *reinterpret_cast<UnalignedVector*>(to) = value; }
INLINE void add_to(float* to, Vector value) { store(to, load(to) + value); }
INLINE Vector broadcast(float value) { return value - Vector{}; }

// If either is NaN, these two give `b`.
INLINE Vector larger(Vector a, Vector b) { return a > b ? a : b; }
INLINE Vector smaller(Vector a, Vector b) { return a < b ? a : b; }

INLINE void set_to_zero(float* to, Size count) {
    if (count > 0) std::memset(to, 0, count * sizeof(float));
}

// For short rows, this is faster than a call of `memcpy`.
INLINE void copy(float* to, const float* from, Size count) {
    if (count < kLanes) {
        if (count > 0) std::memcpy(to, from, count * sizeof(float));
        return;
    }
    const Size last = count - kLanes;  // This vector may overlap the one before.
    for (Size i = 0; i < last; i += kLanes) store(to + i, load(from + i));
    store(to + last, load(from + last));
}
