// Matrix products, a tile at a time. A tile is a few rows by up to four vectors of the result, held in registers.

// The right operand is packed in panels: strips of this many columns, row after row.
constexpr Size kPanel = 4 * kLanes;

// A left operand, whose entry (row, k) is at `data[row * row_stride + k * k_stride]`.
struct Strided {
    const float* data;
    Size row_stride;
    Size k_stride;
};

// Adds `left @ panel`, over `depth` values of k, to the tile's vectors from `From` up to `To`.
template <int Rows, int From, int To>
INLINE void multiply(Vector (&tile)[Rows][4], Strided left, const float* panel, Size depth) {
    const float* column = left.data;
    for (Size k = 0; k < depth; ++k) {
        UNROLLED for (int row = 0; row < Rows; ++row) {
            const float factor = column[row * left.row_stride];
            UNROLLED for (int v = From; v < To; ++v) tile[row][v] += factor * load(panel + v * kLanes);
        }
        column += left.k_stride;
        panel += kPanel;
    }
}

// Calls `job.tile<rows>(top)`. The number of rows must be a constant there, for the tile to stay in registers.
template <int Rows = kTileRows, typename Job>
INLINE void run_tile(const Job& job, Size top, Size rows) {
    if (rows == Rows) {
        job.template tile<Rows>(top);
    } else if constexpr (Rows > 1) {
        run_tile<Rows - 1>(job, top, rows);
    }
}

// Covers `rows` rows with tiles. The last two share what is left evenly, since a tile of few rows is slow.
template <typename Job>
INLINE void for_each_tile(const Job& job, Size rows) {
    for (Size top = 0; top < rows;) {
        const Size left = rows - top;
        Size height = kTileRows;
        if (left <= kTileRows) {
            height = left;
        } else if (left < 2 * kTileRows) {
            height = divided_up(left, 2);
        }
        run_tile(job, top, height);
        top += height;
    }
}

// The same for a job that is compiled for each width of tile. `Job<Width>` is made from `arguments`.
template <template <int> class Job, int Width = 4, typename Arguments>
INLINE void for_each_tile_of_width(const Arguments& arguments, Size columns, Size rows) {
    if (columns > (Width - 1) * kLanes) {
        for_each_tile(Job<Width>{arguments}, rows);
    } else if constexpr (Width > 1) {
        for_each_tile_of_width<Job, Width - 1>(arguments, columns, rows);
    }
}
