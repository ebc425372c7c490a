// Sizes and working memory.

#pragma once

#include <cstdint>
#include <memory>

#include "interface.h"

constexpr Size kFloatsPerCacheLine = 16;

constexpr Size divided_up(Size size, Size step) { return (size + step - 1) / step; }
constexpr Size rounded_up(Size size, Size step) { return divided_up(size, step) * step; }

// A count of steps, which the backends hand over as a float, limited to a range. NaN gives `low`.
inline Size clamped(float count, Size low, Size high) {
    if (count >= high) return high;
    return count > low ? Size(count) : low;
}

// One or more slices of floats, which start as zeros. Each begins a cache line, so that threads do not share one.
class Buffer {
  public:
    explicit Buffer(Size size, Size slices = 1)
        : stride_(rounded_up(size, kFloatsPerCacheLine)),
          storage_(new float[slices * stride_ + kFloatsPerCacheLine]()) {}

    float* data(Size slice = 0) const {
        const auto address = reinterpret_cast<std::uintptr_t>(storage_.get());
        const Size to_next_line = -address / sizeof(float) % kFloatsPerCacheLine;
        return storage_.get() + to_next_line + slice * stride_;
    }

    // Adds the first `slices` slices up in the first, in order.
    float* sum_of_slices(Size slices) const {
        float* total = data();
        for (Size slice = 1; slice < slices; ++slice) {
            const float* part = data(slice);
            for (Size i = 0; i < stride_; ++i) total[i] += part[i];
        }
        return total;
    }

  private:
    Size stride_;
    std::unique_ptr<float[]> storage_;
};
