// Sort keys, and a block's ways to order them. Self-contained, since NVRTC has no headers.

constexpr int THREADS = 1024;  // In every block that uses this file.
constexpr int WARP = 32;
constexpr unsigned WHOLE_WARP = ~0u;

struct Half {
    unsigned short bits;
};

__device__ float widen(float x) { return x; }
__device__ float widen(Half x) {
    float wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
    return wide;
}

__device__ void store(float* target, float x) { *target = x; }
__device__ void store(Half* target, float x) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(target->bits) : "f"(x)); }

// A value above its index, so that a larger key means a larger value or, in a tie, a lower index.
// No two are equal, and 0 stands for no element.
typedef unsigned long long Key;

__device__ Key pack_key(unsigned rank, int index) { return (Key)rank << 32 | ~(unsigned)index; }
__device__ Key make_key(int x, int index) { return pack_key((unsigned)x ^ 1u << 31, index); }
__device__ Key make_key(float x, int index) {
    const unsigned bits = x == 0.0f ? 0u : __float_as_uint(x);  // -0.0 ties with 0.0.
    return pack_key(bits >> 31 ? ~bits : bits | 1u << 31, index);
}
__device__ Key make_key(Half x, int index) { return make_key(widen(x), index); }
__device__ int index_of(Key key) { return (int)~(unsigned)key; }

// Bitonic sort, largest first. `size` is a power of two up to 2 * THREADS. Synchronizes before and after.
__device__ void sort_keys(Key* keys, int size) {
    for (int run = 2; run <= size; run *= 2)
        for (int gap = run / 2; gap; gap /= 2) {
            __syncthreads();
            const int low = 2 * threadIdx.x - (threadIdx.x & (gap - 1));
            if (low >= size) continue;
            const Key a = keys[low], b = keys[low + gap];
            if ((a < b) == !(low & run)) keys[low] = b, keys[low + gap] = a;
        }
    __syncthreads();
}

// The sum of `x` over this thread and those before it.
__device__ int running_sum(int x) {
    __shared__ int totals[THREADS / WARP];
    const int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
    for (int gap = 1; gap < WARP; gap *= 2) {
        const int before = __shfl_up_sync(WHOLE_WARP, x, gap);
        if (lane >= gap) x += before;
    }
    __syncthreads();
    if (lane == WARP - 1) totals[warp] = x;
    __syncthreads();
    for (int earlier = 0; earlier < warp; ++earlier) x += totals[earlier];
    return x;
}

// Radix selection: a bound such that the keys from it up to `top` fill a good part of a chunk, and fit.
template <class KeyAt>
__device__ Key chunk_bound(KeyAt key_at, int count, Key top) {
    constexpr int DIGIT_BITS = 10;  // One bin for each thread.
    __shared__ int bins[THREADS];
    Key low = 0;
    for (int shift = 64 - DIGIT_BITS, taken = 0;; shift = max(shift - DIGIT_BITS, 0)) {
        __syncthreads();
        bins[threadIdx.x] = 0;
        __syncthreads();
#pragma unroll 4
        for (int i = threadIdx.x; i < count; i += THREADS) {
            const Key key = key_at(i);
            if (key && low <= key && key <= top) atomicAdd(&bins[THREADS - 1 - ((key - low) >> shift)], 1);
        }
        __syncthreads();
        const int total = bins[threadIdx.x] = taken + running_sum(bins[threadIdx.x]);
        const int fitting = __syncthreads_count(total <= THREADS);
        if (fitting) taken = bins[fitting - 1];
        const Key bound = low + ((Key)(THREADS - fitting) << shift);
        if (fitting == THREADS || taken >= THREADS / 4) return bound;
        top = min(top, bound - 1);
        low = bound - ((Key)1 << shift);
    }
}

// Puts the largest keys up to `top` in `chunk`, sorted, and says how many: at most THREADS, 0 if none is left.
// A detector needs only the first few hundred of its candidates in order, so this beats sorting them all.
template <class KeyAt>
__device__ int next_chunk(KeyAt key_at, int count, Key top, Key* chunk) {
    __shared__ int filled;
    const Key bound = count > THREADS ? chunk_bound(key_at, count, top) : 0;
    __syncthreads();
    chunk[threadIdx.x] = 0;
    if (threadIdx.x == 0) filled = 0;
    __syncthreads();
#pragma unroll 4
    for (int i = threadIdx.x; i < count; i += THREADS) {
        const Key key = key_at(i);
        if (key && bound <= key && key <= top) chunk[atomicAdd(&filled, 1)] = key;
    }
    __syncthreads();
    int padded = 1;
    while (padded < filled) padded *= 2;
    sort_keys(chunk, padded);
    return filled;
}
