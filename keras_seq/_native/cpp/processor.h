// What differs between processors and compilers.

#pragma once

#include "interface.h"

#define PRAGMA(text) _Pragma(#text)
#define INLINE inline __attribute__((always_inline))
#define NOT_INLINED __attribute__((noinline))
#define UNROLLED PRAGMA(GCC unroll 8)

// The functions between these two may use the named instruction sets.
#if defined(__clang__)
#define BEGIN_TARGET(sets) PRAGMA(clang attribute push(__attribute__((target(sets))), apply_to = function))
#define END_TARGET PRAGMA(clang attribute pop)
#else
#define BEGIN_TARGET(sets) PRAGMA(GCC push_options) PRAGMA(GCC target(sets))
#define END_TARGET PRAGMA(GCC pop_options)
#endif

#if defined(__x86_64__)

#include <cpuid.h>
#include <xmmintrin.h>

// The floats in the widest vector that both the processor and the operating system support.
// `__builtin_cpu_supports` would need a run-time library that Zig's compiler does not have.
inline Size widest_vector() {
    unsigned eax, ebx, ecx, edx;
    constexpr unsigned kBasics = bit_AVX | bit_FMA | bit_OSXSAVE;
    if (!__get_cpuid(1, &eax, &ebx, &ecx, &edx) || (ecx & kBasics) != kBasics) return 4;
    if (!__get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx)) return 4;

    // Each bit stands for a set of registers that the system saves when it switches threads.
    unsigned saved_registers;
    __asm__("xgetbv" : "=a"(saved_registers), "=d"(edx) : "c"(0));
    constexpr unsigned kAvxRegisters = 0x06;
    constexpr unsigned kAvx512Registers = 0xe6;
    if ((ebx & bit_AVX512F) && (saved_registers & kAvx512Registers) == kAvx512Registers) return 16;
    if ((ebx & bit_AVX2) && (saved_registers & kAvxRegisters) == kAvxRegisters) return 8;
    return 4;
}

// While this lives, its thread takes subnormal numbers as zero. Gradients that fade over many steps become subnormal,
// and x86 handles those a hundred times more slowly.
class FlushToZero {
  public:
    FlushToZero() : saved_(_mm_getcsr()) { _mm_setcsr(saved_ | kFlushResults | kFlushOperands); }
    ~FlushToZero() { _mm_setcsr(saved_); }

  private:
    static constexpr unsigned kFlushResults = 0x8000;
    static constexpr unsigned kFlushOperands = 0x0040;
    unsigned saved_;
};

#else

inline Size widest_vector() { return 4; }
class FlushToZero {};

#endif
