// Enough of CUDA for g++ to build kernels that have no barriers or shared memory, and to run
// their threads one after another.
#include <math.h>

#include <cstring>
#include <type_traits>
#include <utility>

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)

struct Index {
    unsigned x, y, z;
};
static Index gridDim, blockDim, blockIdx, threadIdx;

// In numpy's letters. A pointer arrives as an unsigned 64-bit address.
template <class T>
constexpr char kind = std::is_floating_point_v<T> ? 'f' : std::is_signed_v<T> ? 'i' : 'u';

template <class T>
T unpack(const void* bytes) {
    T value;
    std::memcpy(&value, bytes, sizeof(T));
    return value;
}

template <class... Parameters, size_t... Positions>
void call(void (*kernel)(Parameters...), void** arguments, std::index_sequence<Positions...>) {
    kernel(unpack<Parameters>(arguments[Positions])...);
}

// A GPU takes arguments as bytes and checks nothing, so the tests compare types with this.
template <class... Parameters>
void describe(void (*)(Parameters...), char* text) {
    ((*text++ = kind<Parameters>, *text++ = '0' + sizeof(Parameters), *text++ = ' '), ...);
}

#define FOR_EACH(index, size)                      \
    for (index.z = 0; index.z < size.z; ++index.z)     \
        for (index.y = 0; index.y < size.y; ++index.y) \
            for (index.x = 0; index.x < size.x; ++index.x)

template <class... Parameters>
void run(void (*kernel)(Parameters...), const Index* sizes, void** arguments) {
    gridDim = sizes[0];
    blockDim = sizes[1];
    FOR_EACH(blockIdx, gridDim) FOR_EACH(threadIdx, blockDim) {
        call(kernel, arguments, std::index_sequence_for<Parameters...>{});
    }
}

#define EXPORT(name)                                                                             \
    extern "C" void run_##name(const Index* sizes, void** arguments) { run(name, sizes, arguments); } \
    extern "C" void describe_##name(char* text) { describe(name, text); }
