// The native kernel: the operations that `operations.h` lists, behind a C interface.
//
// It links against neither Python nor a framework. Each operation is compiled once for each vector width, and the
// caller picks a width that `keras_seq_widest_vector` allows. Work is cut into shares that depend only on the
// arguments, and sums over shares are taken in order, so every run gives the same bits.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <vector>

#include "interface.h"
#include "memory.h"
#include "processor.h"
#include "threads.h"

// LANES is the number of floats in a vector. A tile of kTileRows rows by four vectors must fit in the registers.
namespace portable {
#define LANES 4
constexpr int kTileRows = 2;
#include "operations.h"
#undef LANES
}  // namespace portable

#if defined(__x86_64__)

BEGIN_TARGET("avx2,fma")
namespace avx2 {
#define LANES 8
constexpr int kTileRows = 3;
#include "operations.h"
#undef LANES
}  // namespace avx2
END_TARGET

BEGIN_TARGET("avx512f,fma")
namespace avx512 {
#define LANES 16
constexpr int kTileRows = 6;
#include "operations.h"
#undef LANES
}  // namespace avx512
END_TARGET

#endif

C_FUNCTION Size keras_seq_widest_vector() {
    static const Size lanes = widest_vector();
    return lanes;
}
