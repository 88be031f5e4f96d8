// TopKV2 for any k, as a merge sort of each row. The caller defines T, INDEX and FAN_IN.

constexpr int RUN = 2 * THREADS;

// One block for each run of each row. Rows of `keys` are padded to whole runs with keys of 0.
extern "C" __global__ void __launch_bounds__(THREADS)
sort_runs(const T* x, Key* keys, long long length, long long runs) {
    __shared__ Key run[RUN];
    const T* row = x + blockIdx.x / runs * length;
    const long long start = blockIdx.x % runs * RUN;
    for (int i = threadIdx.x; i < RUN; i += THREADS)
        run[i] = start + i < length ? make_key(row[start + i], start + i) : 0;
    sort_keys(run, RUN);
    for (int i = threadIdx.x; i < RUN; i += THREADS) keys[(long long)blockIdx.x * RUN + i] = run[i];
}

// A key's place among FAN_IN sorted runs is the number of larger keys in them. The searches run side by side
// to overlap their loads. `width` is a power of two.
__device__ int merged_place(const Key* row, int length, int width, int position) {
    const Key key = row[position];
    const int first = position / width / FAN_IN * FAN_IN * width;
    const Key* group = row + first;
    int larger[FAN_IN] = {};
    for (int step = width; step; step /= 2)
#pragma unroll
        for (int run = 0; run < FAN_IN; ++run) {
            const long long probe = (long long)run * width + larger[run] + step - 1;
            const bool is_inside = larger[run] + step <= width && probe < length - first;
            larger[run] += (is_inside ? group[probe] : 0) > key ? step : 0;
        }
    int place = first;
    for (int run = 0; run < FAN_IN; ++run) place += larger[run];
    return place;
}

// One thread for each element.
extern "C" __global__ void merge_runs(
    const Key* keys, Key* merged, long long rows, long long length, long long runs, long long width) {
    const long long thread = (long long)blockIdx.x * blockDim.x + threadIdx.x, row = thread / length;
    if (row >= rows) return;
    const long long start = row * runs * RUN, position = thread % length;
    merged[start + merged_place(keys + start, length, width, position)] = keys[start + position];
}

// The last merge, which writes the results.
extern "C" __global__ void merge_top(
    const Key* keys, const T* x, T* values, INDEX* indices, long long k,
    long long rows, long long length, long long runs, long long width) {
    const long long thread = (long long)blockIdx.x * blockDim.x + threadIdx.x, row = thread / length;
    const long long position = thread % length;
    if (row >= rows || position % width >= k) return;
    keys += row * runs * RUN;
    const int place = merged_place(keys, length, width, position), index = index_of(keys[position]);
    if (place >= k) return;
    values[row * k + place] = x[row * length + index];
    indices[row * k + place] = index;
}
