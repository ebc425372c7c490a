// One thread's rows of a weighted sum of inner products. `kernel.cpp` includes this once for each instruction set.

constexpr Size kField = kAbreast * kLanes;

// From (rows, fields, dim) to (vectors of a field, fields, rows, lanes). It leaves the zeros that fill a last vector.
INLINE void put_abreast(const Interacting& p, const float* x, Size rows, float* vectors) {
    for (Size row = 0; row < rows; ++row) {
        for (Size field = 0; field < p.fields; ++field, x += p.dim) {
            float* to = vectors + field * kField + row * kLanes;
            Size d = 0;
            for (; d + kLanes <= p.dim; d += kLanes, to += p.fields * kField) store(to, load(x + d));
            if (d < p.dim) std::memcpy(to, x + d, (p.dim - d) * sizeof(float));
        }
    }
}

// Several rows go abreast, so that their chains of additions overlap.
void interact(const Interacting& p, Size first, Size end, float* vectors) {
    for (Size top = first; top < end; top += kAbreast) {
        const Size rows = end - top < kAbreast ? end - top : kAbreast;
        put_abreast(p, p.x + top * p.fields * p.dim, rows, vectors);
        Vector total[kAbreast] = {};
        for (Size d = 0; d < p.dim; d += kLanes) {
            const float* x = vectors + d * p.fields * kAbreast;
            for (Size run = 0, i = 0; run < p.runs; ++run) {
                Vector sum[kAbreast] = {};
                for (; i < p.ends[run]; ++i) {
                    const float* last = x + p.lasts[i] * kField;
                    UNROLLED for (int row = 0; row < kAbreast; ++row) sum[row] += p.weights[i] * load(last + row * kLanes);
                }
                for (Size k = 0; k < p.order - 1; ++k) {
                    const float* other = x + p.rests[run * (p.order - 1) + k] * kField;
                    UNROLLED for (int row = 0; row < kAbreast; ++row) sum[row] *= load(other + row * kLanes);
                }
                UNROLLED for (int row = 0; row < kAbreast; ++row) total[row] += sum[row];
            }
        }
        for (Size row = 0; row < rows; ++row) {
            float sum = 0;
            for (int lane = 0; lane < kLanes; ++lane) sum += total[row][lane];
            p.results[top + row] = sum;
        }
    }
}
