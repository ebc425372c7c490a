// Vectors of `kLanes` floats, and register tiles of `kRows` rows by four vectors.
// `kernel.cpp` includes this once for each instruction set.

#define INLINE inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 8")

typedef float Vector __attribute__((vector_size(4 * kLanes)));
typedef std::uint32_t Bits __attribute__((vector_size(4 * kLanes)));
typedef float Unaligned __attribute__((vector_size(4 * kLanes), aligned(4), may_alias));
constexpr Size kPanel = 4 * kLanes;

INLINE Vector load(const float* from) { return *reinterpret_cast<const Unaligned*>(from); }
INLINE void store(float* to, Vector value) { *reinterpret_cast<Unaligned*>(to) = value; }

// Adds a product to the vectors From to To of a tile. `a` has the given strides, and `b` is a panel, four vectors wide.
template <int Rows, int From, int To>
INLINE void multiply(Vector (&tile)[Rows][4], const float* a, Size row_stride, Size k_stride, const float* b, Size depth) {
    for (Size k = 0; k < depth; ++k, a += k_stride, b += kPanel) {
        UNROLLED for (int row = 0; row < Rows; ++row) {
            const float factor = a[row * row_stride];
            UNROLLED for (int v = From; v < To; ++v) tile[row][v] += factor * load(b + v * kLanes);
        }
    }
}

// Calls `job.tile<n>(row)` for tiles that cover `rows` rows. The last two are evened out, since a low one is slow.
template <int Rows = kRows, typename Job>
INLINE void one_tile(const Job& job, Size row, Size count) {
    if (count == Rows) job.template tile<Rows>(row);
    else if constexpr (Rows > 1) one_tile<Rows - 1>(job, row, count);
}

template <typename Job>
INLINE void in_tiles(const Job& job, Size rows) {
    for (Size row = 0, count; row < rows; row += count) {
        const Size left = rows - row;
        count = left >= 2 * kRows ? kRows : left > kRows ? (left + 1) / 2 : left;
        one_tile(job, row, count);
    }
}

INLINE void copy(float* to, const float* from, Size count) {
    Size i = 0;
    for (; i + kLanes <= count; i += kLanes) store(to + i, load(from + i));
    if (i < count && i) store(to + count - kLanes, load(from + count - kLanes));
    else if (i < count) std::memcpy(to, from, count * sizeof(float));
}
