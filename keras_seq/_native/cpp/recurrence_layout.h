// Part of `recurrence.h`: where the weights and the states lie in memory.

constexpr int kGates = 4;
enum LstmGate { kInput, kForget, kCandidate, kOutput };
enum GruGate { kCandidateFromX, kUpdate, kReset, kCandidateFromH };

// In floats.
struct Sizes {
    Sizes(Size features, Size units)
        : padded_units(rounded_up(units, kLanes)),
          blocks(padded_units / kLanes),
          inputs(units + features),
          joined(rounded_up(inputs + 1, kLanes)),
          block_weights((inputs + 1) * kPanel) {}

    Size tape_per_row(Size steps) const {
        return (steps + 1) * (joined + padded_units) + steps * kGates * padded_units;
    }

    const Size padded_units;
    const Size blocks;
    const Size inputs;         // [h, x]
    const Size joined;         // [h, x, 1], in whole vectors.
    const Size block_weights;  // (entry of [h, x, 1], gate, lane)
};

// Which of Keras's gates one of ours is, for the weights from h or from x. It is -1 if that side does not feed it.
INLINE int keras_gate(const Arguments& a, int gate, bool from_h) {
    if (!a.is_gru) return gate;
    if (gate == kUpdate) return 0;
    if (gate == kReset) return 1;
    return gate == (from_h ? kCandidateFromH : kCandidateFromX) ? 2 : -1;
}

// Keras's three arrays of weights, or of their gradients.
template <typename Float>
struct KerasWeights {
    const Arguments& a;
    Float* kernel;
    Float* recurrent;
    Float* bias;

    // The weights from one entry of [h, x] to one gate of all units, or null if there are none.
    Float* row(Size entry, int gate) const {
        const bool from_h = entry < a.units;
        const int column = keras_gate(a, gate, from_h);
        if (column < 0) return nullptr;
        Float* all_gates = from_h ? recurrent + entry * width() : kernel + (entry - a.units) * width();
        return all_gates + column * a.units;
    }

    // The same for the biases. A GRU has a row of them for x and one for h, and an LSTM only the first.
    Float* biases(bool from_h, int gate) const {
        const int column = keras_gate(a, gate, from_h);
        if (column < 0 || (from_h && !a.is_gru)) return nullptr;
        return bias + from_h * width() + column * a.units;
    }

    Size width() const { return (a.is_gru ? 3 : 4) * a.units; }
};

// The place of one vector among the packed weights, which are (block, entry of [h, x, 1], gate, lane).
INLINE Size packed_place(const Sizes& sizes, Size block, Size entry, int gate) {
    return block * sizes.block_weights + entry * kPanel + gate * kLanes;
}

INLINE Size units_in_block(const Arguments& a, Size block) { return std::min(kLanes, a.units - block * kLanes); }

// The rows of one share. Before each step it holds the joined rows, as (rows, joined), and the cells, as (blocks, rows,
// lanes). For each step it holds the gates, as (blocks, rows, gates, lanes).
//
// For a prediction it holds no gates, and only two steps, which take turns in `scratch`.
class Tape {
  public:
    Tape(const Arguments& a, const Sizes& sizes, const Share& share, float* scratch)
        : sizes_(sizes), rows_(share.size()), is_kept_(a.tape != nullptr) {
        const Size slots = is_kept_ ? a.steps + 1 : 2;
        joined_ = is_kept_ ? a.tape + share.first * sizes.tape_per_row(a.steps) : scratch;
        cells_ = joined_ + slots * rows_ * sizes.joined;
        gates_ = cells_ + slots * rows_ * sizes.padded_units;
    }

    static Size scratch_per_row(const Sizes& sizes) { return 2 * (sizes.joined + sizes.padded_units); }

    INLINE float* joined(Size step) const { return joined_ + slot(step) * rows_ * sizes_.joined; }
    INLINE float* cells(Size step, Size block) const {
        return cells_ + (slot(step) * sizes_.blocks + block) * rows_ * kLanes;
    }
    INLINE float* gates(Size step, Size block) const {
        return is_kept_ ? gates_ + (step * sizes_.blocks + block) * rows_ * kPanel : nullptr;
    }

  private:
    INLINE Size slot(Size step) const { return is_kept_ ? step : step % 2; }

    const Sizes& sizes_;
    Size rows_;
    bool is_kept_;
    float* joined_;
    float* cells_;
    float* gates_;
};

// The place in (batch, steps) of the input that a row of the batch reads at a step.
INLINE Size frame_of(const Arguments& a, Size row, Size step) {
    return row * a.steps + (a.reverse ? a.steps - 1 - step : step);
}

INLINE bool is_live(const Arguments& a, Size row, Size step) { return !a.mask || a.mask[frame_of(a, row, step)] != 0; }

// Copies a share's `h` to the start of its joined rows, and its `c` to (blocks, rows, lanes).
inline void read_state(const Arguments& a, const Sizes& sizes, const Share& share, float* joined, float* cells) {
    set_to_zero(joined, share.size() * sizes.joined);
    set_to_zero(cells, share.size() * sizes.padded_units);
    for (Size row = 0; row < share.size(); ++row) {
        const Size place = (share.first + row) * a.units;
        copy(joined + row * sizes.joined, a.h + place, a.units);
        if (a.is_gru) continue;
        for (Size block = 0; block < sizes.blocks; ++block) {
            copy(cells + (block * share.size() + row) * kLanes, a.c + place + block * kLanes, units_in_block(a, block));
        }
    }
}

// The reverse of `read_state`.
inline void write_state(const Arguments& a, const Sizes& sizes, const Share& share, const float* joined,
                        const float* cells) {
    for (Size row = 0; row < share.size(); ++row) {
        const Size place = (share.first + row) * a.units;
        copy(a.h + place, joined + row * sizes.joined, a.units);
        if (a.is_gru) continue;
        for (Size block = 0; block < sizes.blocks; ++block) {
            copy(a.c + place + block * kLanes, cells + (block * share.size() + row) * kLanes, units_in_block(a, block));
        }
    }
}
