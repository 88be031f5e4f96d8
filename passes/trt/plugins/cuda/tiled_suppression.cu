// The loops of tf.image.non_max_suppression_padded, one block for each image. The caller defines TILE.
// Boxes come sorted by score, and a box of zeros is absent.

constexpr int WORDS = (TILE + WARP - 1) / WARP;

struct Corners {
    float top, left, bottom, right;

    __device__ float area() const { return __fmul_rn(bottom - top, right - left); }
    __device__ bool is_present() const { return top != 0 | left != 0 | bottom != 0 | right != 0; }
    __device__ bool is_counted() const { return top > 0 || left > 0 || bottom > 0 || right > 0; }
};

__device__ float overlap(const Corners& a, const Corners& b) {
    const float height = fminf(a.bottom, b.bottom) - fmaxf(a.top, b.top);
    const float width = fminf(a.right, b.right) - fmaxf(a.left, b.left);
    if (!(height > 0 && width > 0)) return 0;
    const float shared = __fmul_rn(height, width);
    return shared / (a.area() + b.area() - shared + 1e-8f);
}

// Whether no box of the tile suppresses this thread's. It repeats the model's own iteration, which ends
// when a round removes no more overlap than the threshold, and so not always at the greedy answer.
__device__ bool survives_in_tile(const Corners* tile, float threshold) {
    __shared__ unsigned threats[WORDS][TILE];  // For each box, a bit for each earlier one that overlaps it.
    __shared__ unsigned safe[THREADS / WARP], beaten[THREADS / WARP];
    const int me = threadIdx.x;
    for (int task = me; task < WORDS * TILE; task += THREADS) {
        const int word = task / TILE, box = task % TILE;
        const Corners own = tile[box];
        unsigned bits = 0;
        if (own.is_present())
            for (int bit = 0; bit < min(WARP, box - word * WARP); ++bit)
                bits |= (unsigned)(overlap(tile[word * WARP + bit], own) >= threshold) << bit;
        threats[word][box] = bits;
    }
    const auto is_threatened = [&](const unsigned* among) {
        unsigned bits = 0;
        for (int word = 0; word < WORDS && me < TILE; ++word) bits |= threats[word][me] & (among ? among[word] : ~0u);
        return bits != 0;
    };
    const auto publish = [&](unsigned* set, bool is_member) {
        const unsigned bits = __ballot_sync(WHOLE_WARP, is_member);
        if (me % WARP == 0) set[me / WARP] = bits;
        __syncthreads();
    };
    __syncthreads();
    for (bool goes_on = true; goes_on;) {
        publish(safe, !is_threatened(nullptr));
        publish(beaten, is_threatened(safe));
        int removed = 0, last = 0;
        for (int word = 0; word < WORDS && me < TILE; ++word)
            if (const unsigned bits = threats[word][me] & beaten[word]) {
                removed += __popc(bits);
                last = word * WARP + __ffs(bits) - 1;
                threats[word][me] ^= bits;
            }
        const bool is_enough = removed > 1 || (removed && overlap(tile[last], tile[me]) > threshold);
        const int losers = __syncthreads_count(removed);
        goes_on = __syncthreads_or(is_enough) || losers > 1;
    }
    return !is_threatened(nullptr);
}

// The start of the first tile from `start` on that has a box, or `count`.
__device__ int next_occupied_tile(const Corners* boxes, int start, int count) {
    __shared__ int first;
    if (threadIdx.x == 0) first = count;
    __syncthreads();
    int own = count;
#pragma unroll 8
    for (int i = start + threadIdx.x; i < count; i += THREADS) own = boxes[i].is_present() ? min(own, i) : own;
    if (own < count) atomicMin(&first, own);
    __syncthreads();
    return first / TILE * TILE;
}

// `ranks` gets count - position for the first `limit` boxes that survive, then zeros. `count` is whole tiles.
extern "C" __global__ void __launch_bounds__(THREADS) suppress_by_tiles(
    const Corners* boxes, long long count, float threshold, long long limit, Corners* kept, int* ranks, int* valid) {
    __shared__ Corners tile[TILE];
    const int me = threadIdx.x;
    boxes += blockIdx.x * count, kept += blockIdx.x * count, ranks += blockIdx.x * limit;
    int kept_count = 0, found = 0;
    for (int start = 0; start < count && found < limit;) {
        const Corners box = me < TILE ? boxes[start + me] : Corners{};
        bool is_alive = box.is_present();
        if (!__syncthreads_or(is_alive)) {
            start = next_occupied_tile(boxes, start, count);
            continue;
        }
        for (int i = 0; is_alive && i < kept_count; ++i) is_alive = overlap(kept[i], box) < threshold;
        if (me < TILE) tile[me] = is_alive ? box : Corners{};
        __syncthreads();
        is_alive &= survives_in_tile(tile, threshold);
        // A box with no positive coordinate suppresses others, but the model does not report it.
        const bool is_counted = is_alive && box.is_counted();
        const int slot = kept_count + running_sum(is_alive) - 1, place = found + running_sum(is_counted) - 1;
        if (is_alive) kept[slot] = box;
        if (is_counted && place < limit) ranks[place] = count - start - me;
        kept_count += __syncthreads_count(is_alive);
        found += __syncthreads_count(is_counted);
        start += TILE;
    }
    for (int place = found + me; place < limit; place += THREADS) ranks[place] = 0;
    if (me == 0) valid[blockIdx.x] = min(found, (int)limit);
}
