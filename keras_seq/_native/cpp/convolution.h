// The responses of many filters to a few steps of a signal. The operations that use this pool them at once, so that
// they never leave the cache.

// The steps whose responses are held at once.
constexpr Size kResponseSteps = 48;

// Where the inputs of a step lie, from the step's own place on: in `groups` runs of `depth` values.
struct Window {
    Size step_stride;
    Size groups;
    Size group_stride;
    Size depth;
    Size value_stride;
};

// Weights in the order (panel of filters, entry, filter). An entry is one input of the window, and the last is the
// bias.
class PackedFilters {
  public:
    PackedFilters(Size inputs, Size filters)
        : filters(filters),
          padded_filters(rounded_up(filters, kPanel)),
          entries_(inputs + 1),
          weights_(entries_ * padded_filters) {}

    // Sets one entry of all filters.
    void set(Size entry, const float* weights) {
        for (Size first = 0; first < filters; first += kPanel) {
            copy(panel(first) + entry * kPanel, weights + first, std::min(kPanel, filters - first));
        }
    }

    float* panel(Size first_filter) const { return weights_.data() + first_filter * entries_; }

    const Size filters;
    const Size padded_filters;

  private:
    Size entries_;
    Buffer weights_;
};

struct PanelOfResponses {
    const Window& window;
    const float* x;
    const float* panel;
    float* responses;
    Size response_stride;
};

template <int Width>
struct ResponseTiles : PanelOfResponses {
    template <int Rows>
    NOT_INLINED void tile(Size top) const {
        Vector sums[Rows][4];
        const float* bias = panel + window.groups * window.depth * kPanel;
        UNROLLED for (int row = 0; row < Rows; ++row) {
            UNROLLED for (int v = 0; v < Width; ++v) sums[row][v] = load(bias + v * kLanes);
        }
        for (Size group = 0; group < window.groups; ++group) {
            const float* first = x + top * window.step_stride + group * window.group_stride;
            const Strided inputs{first, window.step_stride, window.value_stride};
            multiply<Rows, 0, Width>(sums, inputs, panel + group * window.depth * kPanel, window.depth);
        }
        UNROLLED for (int row = 0; row < Rows; ++row) {
            float* to = responses + (top + row) * response_stride;
            UNROLLED for (int v = 0; v < Width; ++v) store(to + v * kLanes, sums[row][v]);
        }
    }
};

// Fills `responses`, which is (steps, padded filters), from the step at `x` on.
inline void convolve(const PackedFilters& weights, const Window& window, const float* x, Size steps, float* responses) {
    for (Size first = 0; first < weights.filters; first += kPanel) {
        const PanelOfResponses panel{window, x, weights.panel(first), responses + first, weights.padded_filters};
        for_each_tile_of_width<ResponseTiles>(panel, weights.filters - first, steps);
    }
}
