// How Python calls an operation.
//
// An operation is a function of one struct, whose fields are all `Size`s or pointers to contiguous arrays. Its binding
// passes these to `library.run` in the same order.

#pragma once

#include <cstdint>
#include <cstring>
#include <new>

using Size = std::int64_t;
static_assert(sizeof(void*) == sizeof(Size), "The kernel needs a 64-bit system.");

// `library.py` has the same values.
enum Status : Size { kDone = 0, kOutOfMemory = 1, kWrongFields = 2 };

template <typename Arguments>
Status call_with_fields(void (*operation)(const Arguments&), const Size* fields, Size count) {
    if (count * sizeof(Size) != sizeof(Arguments)) return kWrongFields;
    Arguments arguments;
    std::memcpy(&arguments, fields, sizeof arguments);
    try {
        operation(arguments);
    } catch (const std::bad_alloc&) {
        return kOutOfMemory;
    }
    return kDone;
}

#if defined(_WIN32)
#define C_FUNCTION extern "C" __declspec(dllexport)
#else
#define C_FUNCTION extern "C" __attribute__((visibility("default")))
#endif

// Exports `operation` as `keras_seq_<name>_<LANES>`. The middle macro is what turns LANES into its number.
#define EXPORT(name, operation) EXPORT_FOR(name, operation, LANES)
#define EXPORT_FOR(name, operation, lanes) EXPORT_AS(name, operation, lanes)
#define EXPORT_AS(name, operation, lanes)                                        \
    C_FUNCTION Size keras_seq_##name##_##lanes(const Size* fields, Size count) { \
        return call_with_fields(operation, fields, count);                       \
    }
