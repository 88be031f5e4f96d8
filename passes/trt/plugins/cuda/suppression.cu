// Non-max suppression, one block for each list of boxes. The caller defines T and GIVEN_OVERLAPS.
// The _rn intrinsics keep the compiler from fusing a product with a sum, which TensorFlow's CPU kernels do not.

// As std::min and std::max, which differ from fminf and fmaxf on NaN.
__device__ float lesser(float a, float b) { return b < a ? b : a; }
__device__ float greater(float a, float b) { return a < b ? b : a; }

__device__ float rounded(float x) {
    T narrow;
    store(&narrow, x);
    return widen(narrow);
}

struct Box {
    float top, left, bottom, right, area, score;
    int index;
};

struct Candidates {
    const T* boxes;  // Or the matrix of overlaps.
    long long stride;
    const T* scores;
    int count;
    float iou_threshold, score_threshold;

    __device__ Key operator()(int i) const {
        const float score = widen(scores[i]);
        return score > score_threshold ? make_key(score, i) : 0;
    }

    __device__ Box box(int i) const {
        if (GIVEN_OVERLAPS) return {0, 0, 0, 0, 0, widen(scores[i]), i};
        const T* corners = boxes + i * stride;
        const float y1 = widen(corners[0]), x1 = widen(corners[1]), y2 = widen(corners[2]), x2 = widen(corners[3]);
        Box box = {lesser(y1, y2), lesser(x1, x2), greater(y1, y2), greater(x1, x2), 0, widen(scores[i]), i};
        box.area = __fmul_rn(box.bottom - box.top, box.right - box.left);
        return box;
    }

    __device__ float overlap(const Box& a, const Box& chosen) const {
        if (GIVEN_OVERLAPS) return widen(boxes[a.index * stride + chosen.index]);
        if (a.area <= 0 || chosen.area <= 0) return 0;
        const float height = greater(lesser(a.bottom, chosen.bottom) - greater(a.top, chosen.top), 0);
        const float width = greater(lesser(a.right, chosen.right) - greater(a.left, chosen.left), 0);
        const float shared = __fmul_rn(height, width), either = a.area + chosen.area - shared;
        return shared == 0 && either > 0 ? 0 : rounded(shared / either);
    }
};

// Hard suppression. Fills `chosen` and returns its length. Sets `is_irregular` if an overlap is not finite.
__device__ int choose_greedily(const Candidates& all, int limit, Box* chosen, bool& is_irregular) {
    __shared__ Key chunk[THREADS];
    __shared__ Box rivals[WARP];
    __shared__ int published;
    const int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
    const auto survives = [&](const Box& box, const Box& winner) {
        const float overlap = all.overlap(box, winner);
        is_irregular |= !isfinite(overlap);
        return !(overlap > all.iou_threshold);
    };
    int count = 0;
    for (Key top = ~0ull; count < limit;) {
        const int size = next_chunk(all, all.count, top, chunk);
        if (!size) break;
        top = chunk[size - 1] - 1;
        bool is_alive = threadIdx.x < size;
        const Box box = all.box(is_alive ? index_of(chunk[threadIdx.x]) : 0);
        // The warps take turns to choose among their own boxes, while the later ones catch up.
        for (int turn = 0, compared = 0; turn * WARP < size && count < limit; ++turn) {
            for (; is_alive && compared < count; ++compared) is_alive = survives(box, chosen[compared]);
            if (warp == turn) {
                rivals[lane] = box;
                __syncwarp();
                for (unsigned alive; count < limit && (alive = __ballot_sync(WHOLE_WARP, is_alive)); ++count) {
                    const int best = __ffs(alive) - 1;
                    if (lane == best) chosen[count] = box;
                    is_alive = is_alive && lane != best && survives(box, rivals[best]);
                }
                if (lane == 0) published = count;
            }
            __syncthreads();
            count = published;
            __syncthreads();
        }
    }
    return count;
}

struct Queued {
    float score;
    int compared;  // How many of the chosen boxes have lowered the score.
};

// A whole warp applies the chosen boxes from `compared` on to one score, newest first.
__device__ float lowered(
    const Candidates& all, float sigma, const Box& box, Queued queued, const Box* chosen, int count) {
    const float scale = sigma > 0 ? rounded(-0.5f / sigma) : 0;
    for (int newest = count - 1; newest >= queued.compared; newest -= WARP) {
        const int j = newest - threadIdx.x % WARP;
        float weight = 1;
        if (j >= queued.compared) {
            const float overlap = all.overlap(box, chosen[j]), power = rounded(rounded(scale * overlap) * overlap);
            if (power != 0) weight = rounded((float)exp((double)power));
            // A weight of NaN drops the box.
            if (!(sigma > 0 || overlap <= all.iou_threshold)) weight = isnan(overlap) ? 0 : nanf("");
        }
        for (unsigned lanes = __ballot_sync(WHOLE_WARP, weight != 1); lanes; lanes &= lanes - 1) {
            queued.score = rounded(queued.score * __shfl_sync(WHOLE_WARP, weight, __ffs(lanes) - 1));
            if (!(queued.score > all.score_threshold)) return queued.score;
        }
    }
    return queued.score;
}

// Soft suppression, and hard suppression with overlaps that are not finite.
// TensorFlow lowers a score only when it reaches the front of a queue, and that order decides the rounding.
// So each round finds the winner, then updates just those that were ahead of it.
__device__ int choose_by_queue(const Candidates& all, float sigma, int limit, Box* chosen, Queued* queue) {
    __shared__ Key best, fronts[THREADS / WARP];
    const int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
    int count = 0;
    const auto key_of = [&](float score, int i) { return score > all.score_threshold ? make_key(score, i) : 0; };
    const auto waiting = [&](int i) { return i < all.count ? key_of(queue[i].score, i) : 0; };
    const auto score_of = [&](int i) { return lowered(all, sigma, all.box(i), queue[i], chosen, count); };
    const auto compete = [&](int i) {
        // A negative score rises when it is weighted, but not before its turn.
        const Key key = min(waiting(i), key_of(score_of(i), i));
        if (lane == 0) atomicMax(&best, key);
    };
    const auto update = [&](int i) {
        const float score = score_of(i);
        __syncwarp();
        if (lane) return;
        queue[i] = {i == index_of(best) ? all.score_threshold : score, count};
        if (i == index_of(best)) (chosen[count] = all.box(i)).score = score;
    };
    const auto for_each_ahead = [&](bool updates) {
        for (int start = warp * WARP; start < all.count; start += THREADS) {
            const Key key = waiting(start + lane);
            const auto ahead = [&] { return __ballot_sync(WHOLE_WARP, key && key >= *(volatile Key*)&best); };
            for (unsigned lanes = ahead(); lanes; lanes &= (lanes - 1) & ahead()) {
                const int i = start + __ffs(lanes) - 1;
                updates ? update(i) : compete(i);
            }
        }
        __syncthreads();
    };
    for (int i = threadIdx.x; i < all.count; i += THREADS) queue[i] = {widen(all.scores[i]), 0};
    for (; count < limit; ++count) {
        if (lane == 0) best = fronts[warp] = 0;
        __syncthreads();
        // The front of each warp's share sets a bar that few of the others reach.
        Key front = 0;
#pragma unroll 4
        for (int i = threadIdx.x; i < all.count; i += THREADS) front = max(front, waiting(i));
        atomicMax(&fronts[warp], front);
        __syncwarp();
        if (fronts[warp]) compete(index_of(fronts[warp]));
        __syncthreads();
        for_each_ahead(/* updates */ false);
        if (!best) break;
        for_each_ahead(/* updates */ true);
    }
    return count;
}

// NonMaxSuppression V1 to V5, and WithOverlaps. The outputs have `room` elements, padded with zeros.
extern "C" __global__ void __launch_bounds__(THREADS) suppress(
    const T* boxes, const T* scores, long long count, float iou_threshold, float score_threshold, float sigma,
    Box* chosen, Queued* queue, long long room, int* indices, T* chosen_scores, int* valid, int* size) {
    const Candidates all = {boxes, GIVEN_OVERLAPS ? count : 4, scores, (int)count, iou_threshold, score_threshold};
    bool needs_queue = sigma > 0;
    int found = needs_queue ? 0 : choose_greedily(all, room, chosen, needs_queue);
    if (__syncthreads_or(needs_queue)) found = choose_by_queue(all, sigma, room, chosen, queue);
    for (int i = threadIdx.x; i < room; i += THREADS) {
        indices[i] = i < found ? chosen[i].index : 0;
        store(chosen_scores + i, i < found ? chosen[i].score : 0);
    }
    if (threadIdx.x == 0) *valid = *size = found;
}

// CombinedNonMaxSuppression, step 1: [image, box, class] to [image, class, box]. Blocks are WARP by 8.
extern "C" __global__ void group_by_class(const T* scores, T* grouped, long long count, long long classes) {
    __shared__ T tile[WARP][WARP + 1];
    const long long across = (classes + WARP - 1) / WARP, down = (count + WARP - 1) / WARP;
    const long long label = blockIdx.x % across * WARP, box = blockIdx.x / across % down * WARP;
    const long long start = blockIdx.x / across / down * count * classes;
    for (int row = threadIdx.y; row < WARP; row += blockDim.y)
        if (box + row < count && label + threadIdx.x < classes)
            tile[row][threadIdx.x] = scores[start + (box + row) * classes + label + threadIdx.x];
    __syncthreads();
    for (int row = threadIdx.y; row < WARP; row += blockDim.y)
        if (label + row < classes && box + threadIdx.x < count)
            grouped[start + (label + row) * count + box + threadIdx.x] = tile[threadIdx.x][row];
}

// Step 2: one block for each class of each image. As in TensorFlow, an unused slot has the score -1.
extern "C" __global__ void __launch_bounds__(THREADS) suppress_each_class(
    const T* boxes, const T* grouped, long long count, long long classes, long long boxes_per_anchor,
    float iou_threshold, float score_threshold, Box* slots, long long per_class) {
    const long long image = blockIdx.x / classes, label = blockIdx.x % classes;
    const Candidates all = {
        boxes + (image * count * boxes_per_anchor + label % boxes_per_anchor) * 4, boxes_per_anchor * 4,
        grouped + blockIdx.x * count, (int)count, iou_threshold, score_threshold};
    slots += blockIdx.x * per_class;
    bool ignored = false;
    const int found = choose_greedily(all, per_class, slots, ignored);
    for (int i = found + threadIdx.x; i < per_class; i += THREADS) slots[i] = {0, 0, 0, 0, 0, -1, -1};
}

// Step 3: one block for each image takes the best `room` of all its classes' slots.
extern "C" __global__ void __launch_bounds__(THREADS) merge_classes(
    const T* boxes, long long count, long long classes, long long boxes_per_anchor, const Box* slots,
    long long per_class, long long clips, long long room, float* best_boxes, float* best_scores,
    float* best_classes, int* valid) {
    __shared__ Key chunk[THREADS];
    const long long image = blockIdx.x;
    const int slot_count = classes * per_class;
    slots += image * slot_count;
    int used = 0;
    for (int start = 0; start < slot_count && used < room; start += THREADS)
        used += __syncthreads_count(start + threadIdx.x < slot_count && slots[start + threadIdx.x].index >= 0);
    const int found = min(used, (int)room);
    if (threadIdx.x == 0) valid[image] = found;

    const auto write = [&](int place, int index, float score, int label) {
        const long long row = image * room + place;
        for (int corner = 0; corner < 4; ++corner) {
            const long long box = (image * count + index) * boxes_per_anchor + label % boxes_per_anchor;
            const float x = index < 0 ? 0 : widen(boxes[box * 4 + corner]);
            best_boxes[row * 4 + corner] = clips ? greater(lesser(x, 1), 0) : x;
        }
        best_scores[row] = score;
        best_classes[row] = label;
    };
    const auto key_at = [&](int slot) { return make_key(slots[slot].score, slot); };
    Key top = ~0ull;
    for (int done = 0; done < found;) {
        const int size = next_chunk(key_at, slot_count, top, chunk), place = done + threadIdx.x;
        if (threadIdx.x < size && place < found) {
            const int slot = index_of(chunk[threadIdx.x]), index = slots[slot].index;
            write(place, index, slots[slot].score, index < 0 ? -1 : slot / per_class);
        }
        top = chunk[size - 1] - 1;
        done += size;
    }
    for (int place = found + threadIdx.x; place < room; place += THREADS) write(place, -1, 0, 0);
}
