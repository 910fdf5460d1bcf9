// `ldmatrix`, `mma` and `wgmma`, each worked out once for a whole warp.
//
// Lane `4 * g + t` holds word `t` of each half of the depth, for rows `g` and `g + 8` of A and for
// column `g` of B. Of the sums it holds those rows, in columns `2 * t` and `2 * t + 1` of every 8.
//
// A `wgmma` may run at any time between its start and the wait for it. So its tiles must be the
// same at both, and its sums are poison in between.

#include <bit>
#include <deque>
#include <list>

#include "block.h"

namespace emulator {
namespace {

constexpr unsigned ROWS = 16, MOST_COLUMNS = 256, WARPS_IN_GROUP = 4;
// Every product is 32 bytes deep.
constexpr unsigned DEPTH_WORDS = 8, MOST_DEPTH = 16, CHUNK_BYTES = 16;

// A warp's rows, in one column.
using Column = std::array<float, ROWS>;
using Words = std::vector<unsigned>;

// An operand's words. They run along the depth, or else, if it is transposed, across it.
struct Operand {
    std::span<const unsigned> words;
    bool transposed;
};

// It has no branch, so that a loop of it is vectorised.
float from_f16(unsigned bits) {
    unsigned magnitude = bits & 0x7fff;
    unsigned normal = (magnitude << 13) + (magnitude >= 0x7c00 ? 224 << 23 : 112 << 23);
    unsigned subnormal = std::bit_cast<unsigned>(int(magnitude) * 0x1p-24f);
    unsigned is_subnormal = -unsigned(magnitude < 0x400);
    unsigned sign = bits >> 15 << 31;
    return std::bit_cast<float>(sign | (subnormal & is_subnormal) | (normal & ~is_subnormal));
}

float from_bf16(unsigned bits) { return std::bit_cast<float>(bits << 16); }

void widen(Element element, std::span<const unsigned> words, float* __restrict values) {
    auto in_pairs = [&](auto from_half) {
        for (unsigned word : words)
            *values++ = from_half(word & 0xffff), *values++ = from_half(word >> 16);
    };
    switch (element) {
        case Element::F16: return in_pairs([](unsigned bits) { return from_f16(bits); });
        case Element::BF16: return in_pairs([](unsigned bits) { return from_bf16(bits); });
        case Element::TF32:
            for (unsigned word : words) *values++ = std::bit_cast<float>(word & ~0x1fffu);
    }
}

void multiply(Element element, Operand a, Operand b, std::span<Column> sums) {
    float a_values[ROWS * MOST_DEPTH], b_values[MOST_COLUMNS * MOST_DEPTH];
    widen(element, a.words, a_values);
    widen(element, b.words, b_values);
    Size depth = element == Element::TF32 ? DEPTH_WORDS : MOST_DEPTH;
    Size column_stride = b.transposed ? 1 : depth, depth_stride = b.transposed ? sums.size() : 1;
    // This much of A fits in the host's registers.
    constexpr Size STEP = 4;
    for (Size first = 0; first < depth; first += STEP) {
        Column left[STEP];
        for (Size k = first; k < first + STEP; k++)
            for (Size row = 0; row < ROWS; row++)
                left[k - first][row] = a_values[a.transposed ? k * ROWS + row : row * depth + k];
        const float* right = b_values + first * depth_stride;
        for (Column& column : sums) {
            float b0 = right[0], b1 = right[depth_stride];
            float b2 = right[2 * depth_stride], b3 = right[3 * depth_stride];
            for (Size row = 0; row < ROWS; row++)
                column[row] +=
                    left[0][row] * b0 + left[1][row] * b1 + left[2][row] * b2 + left[3][row] * b3;
            right += column_stride;
        }
    }
}

// Puts a lane's registers of A or B in their places among the operand's words.
void place(unsigned* words, unsigned lane, const void* registers, unsigned groups_of_8) {
    for (unsigned i = 0; i < 2 * groups_of_8; i++) {
        unsigned row = i % groups_of_8 * 8 + lane / 4, word = i / groups_of_8 * 4 + lane % 4;
        const char* from = static_cast<const char*>(registers) + 4 * i;
        std::memcpy(words + row * DEPTH_WORDS + word, from, 4);
    }
}

// Visits each of a lane's sums, with its row and column.
void for_each_sum(unsigned lane, float* sums, unsigned columns, auto visit) {
    for (unsigned column = lane % 4 * 2; column < columns; column += 8)
        for (unsigned row : {lane / 4, lane / 4 + 8})
            visit(*sums++, row, column), visit(*sums++, row, column + 1);
}

void take_sums(std::span<Column> all, unsigned lane, float* sums) {
    for_each_sum(lane, sums, all.size(), [&](float& it, int row, int n) { all[n][row] = it; });
}

void give_sums(std::span<Column> all, unsigned lane, float* sums) {
    for_each_sum(lane, sums, all.size(), [&](float& it, int row, int n) { it = all[n][row]; });
}

// What a descriptor says of the rows of A, or the columns of B, from `first` on.
struct Tile {
    unsigned long long descriptor;
    bool transposed;
    unsigned first, count;

    Words read(std::span<const char> memory, int line) const {
        auto field = [&](int bit) { return unsigned(descriptor >> bit & 0x3fff) * CHUNK_BYTES; };
        unsigned start = field(0), panel_bytes = field(16), eight_rows_bytes = field(32);
        if (descriptor >> 46 != 1 << 16 || descriptor & 0xc000c000)
            fail("line %d: a descriptor is not one for the swizzle of 128 bytes", line);
        unsigned row_bytes = transposed ? std::min(2 * (first + count), 128u) : 4 * DEPTH_WORDS;
        if (start % 1024 + row_bytes > 128)
            fail("line %d: a descriptor's tile is misaligned with the swizzle", line);

        Words words(count * DEPTH_WORDS);
        unsigned* next = words.data();
        auto read_chunk = [&](unsigned row, unsigned byte) {
            unsigned address = start + row / 8 * eight_rows_bytes + row % 8 * 128 +
                               byte / 128 * panel_bytes + byte % 128;
            Size offset = (address ^ address / 128 % 8 * CHUNK_BYTES) - shared::START;
            if (offset + CHUNK_BYTES > memory.size())
                fail("line %d: a descriptor's tile is out of bounds", line);
            std::memcpy(next, &memory[offset], CHUNK_BYTES);
            next += CHUNK_BYTES / 4;
        };
        if (transposed)
            for (unsigned k = 0; k < MOST_DEPTH; k++)
                for (unsigned at = first; at < first + count; at += 8) read_chunk(k, 2 * at);
        else
            for (unsigned at = first; at < first + count; at++)
                read_chunk(at, 0), read_chunk(at, CHUNK_BYTES);
        return words;
    }
};

// Both of these last until a wait for their group.
struct Reading {
    Tile tile;
    Words words;
    unsigned group;
    int line;
};
struct Accumulator {
    std::array<float*, WARP> registers;
    std::vector<Column> sums;
    unsigned group = 0;
};

struct Warp {
    std::deque<Reading> readings;
    std::list<Accumulator> accumulators;
    unsigned groups = 0;
    bool is_fenced = false;
    // A hash of all its `wgmma`s.
    unsigned long long history = 0;

    Operand read(Tile tile, int line) {
        Words words = tile.read(shared::current(), line);
        if (shared::published().empty() || words != tile.read(shared::published(), line))
            fail("line %d: a wgmma reads a tile that was not published before a barrier", line);
        readings.push_back({tile, std::move(words), groups, line});
        return {readings.back().words, tile.transposed};
    }

    Accumulator& accumulator(const std::array<float*, WARP>& registers, unsigned columns) {
        for (Accumulator& it : accumulators)
            if (it.registers == registers && it.sums.size() == columns) return it;
        Accumulator& it = accumulators.emplace_back(registers, std::vector<Column>(columns));
        for (unsigned lane = 0; lane < WARP; lane++) {
            take_sums(it.sums, lane, registers[lane]);
            std::memset(registers[lane], POISON, columns / 2 * sizeof(float));
        }
        return it;
    }

    void wait(unsigned pending, int line) {
        auto is_due = [&](const auto& it) { return it.group + pending < groups; };
        for (; !readings.empty() && is_due(readings.front()); readings.pop_front()) {
            const Reading& it = readings.front();
            if (it.words != it.tile.read(shared::current(), it.line))
                fail("line %d: a wgmma's tile is written while the wgmma is in flight", it.line);
        }
        for (Accumulator& it : accumulators) {
            if (!is_due(it)) continue;
            for (unsigned lane = 0; lane < WARP; lane++) {
                if (!is_poison(it.registers[lane], it.sums.size() / 2 * sizeof(float)))
                    fail("line %d: a wgmma's sums are written while the wgmma is in flight", line);
                give_sums(it.sums, lane, it.registers[lane]);
            }
            is_fenced = false;
        }
        accumulators.remove_if(is_due);
    }
};

Warp warps[MOST_THREADS / WARP];

Warp& this_warp() { return warps[position.thread.x / WARP]; }

unsigned long long hash(const Wgmma& form, unsigned long long seed) {
    return ((seed * 1000003 + form.a) * 1000003 + form.b) * 1000003 + form.columns;
}

}  // namespace

// Lanes `8 * i` to `8 * i + 7` point at the rows of matrix `i`, and lane `4 * g + t` gets elements
// `2 * t` and `2 * t + 1` of row `g`, or of column `g` if transposed.
void load_matrices(void* fragment, const void* row, unsigned matrices, bool transposed, int line) {
    struct Part {
        unsigned matrices;
        bool transposed;
        std::uint16_t row[8], taken[4][2];
    } mine{matrices, transposed, {}, {}};
    if (position.thread.x % WARP < 8 * matrices) {
        if (Address(row) % CHUNK_BYTES || !is_shared(row, CHUNK_BYTES))
            fail("line %d: a matrix's row is not 16 aligned bytes of shared memory", line);
        std::memcpy(mine.row, row, CHUNK_BYTES);
    }
    auto deal = [](void* const* parts, int) {
        auto all = lanes<Part>(parts);
        for (unsigned lane = 0; lane < WARP; lane++)
            for (unsigned i = 0; i < all[0]->matrices; i++)
                for (unsigned half = 0; half < 2; half++) {
                    unsigned row = lane / 4, column = lane % 4 * 2 + half;
                    if (all[0]->transposed) std::swap(row, column);
                    all[lane]->taken[i][half] = all[8 * i + row]->row[column];
                }
    };
    meet_warp(deal, &mine, line);
    std::memcpy(fragment, mine.taken, 4 * matrices);
}

void mma(Element element, float* sums, const void* a, const void* b, int line) {
    struct Part {
        Element element;
        float* sums;
        const void *a, *b;
    } mine{element, sums, a, b};
    auto run = [](void* const* parts, int) {
        auto all = lanes<Part>(parts);
        unsigned a[ROWS * DEPTH_WORDS], b[8 * DEPTH_WORDS];
        Column sums[8];
        for (unsigned lane = 0; lane < WARP; lane++) {
            place(a, lane, all[lane]->a, 2);
            place(b, lane, all[lane]->b, 1);
            take_sums(sums, lane, all[lane]->sums);
        }
        multiply(all[0]->element, {a, false}, {b, false}, sums);
        for (unsigned lane = 0; lane < WARP; lane++) give_sums(sums, lane, all[lane]->sums);
    };
    meet_warp(run, &mine, line);
}

void wgmma(const Wgmma& form, float* sums, const void* a_registers, int line) {
    struct Part {
        const Wgmma& form;
        float* sums;
        const void* a;
    } mine{form, sums, a_registers};
    auto run = [](void* const* parts, int line) {
        auto all = lanes<Part>(parts);
        const Wgmma& form = all[0]->form;
        Warp& warp = this_warp();
        if (!warp.is_fenced) fail("line %d: a wgmma has no wgmma_fence before it", line);
        warp.history = hash(form, warp.history);

        unsigned a_words[ROWS * DEPTH_WORDS];
        std::array<float*, WARP> registers;
        for (unsigned lane = 0; lane < WARP; lane++) {
            if (all[lane]->form.a != form.a || all[lane]->form.b != form.b)
                fail("line %d: the lanes of a warp give different descriptors", line);
            if (all[lane]->a) place(a_words, lane, all[lane]->a, 2);
            registers[lane] = all[lane]->sums;
        }
        unsigned first_row = position.thread.x / WARP % WARPS_IN_GROUP * ROWS;
        Operand a = all[0]->a ? Operand{a_words, false}
                              : warp.read({form.a, form.a_transposed, first_row, ROWS}, line);
        Operand b = warp.read({form.b, form.b_transposed, 0, form.columns}, line);
        Accumulator& accumulator = warp.accumulator(registers, form.columns);
        accumulator.group = warp.groups;
        multiply(form.element, a, b, accumulator.sums);
    };
    meet_warp(run, &mine, line);
}

void wgmma_fence(int line) {
    meet_warp([](void* const*, int) { this_warp().is_fenced = true; }, nullptr, line);
}

void wgmma_commit(int line) {
    meet_warp([](void* const*, int) { this_warp().groups++; }, nullptr, line);
}

void wgmma_wait(unsigned pending, int line) {
    auto wait = [](void* const* parts, int line) {
        this_warp().wait(*static_cast<unsigned*>(parts[0]), line);
    };
    meet_warp(wait, &pending, line);
}

void tensor_cores::end_block() {
    for (const Warp& warp : warps)
        if (warp.history != warps[(&warp - warps) / WARPS_IN_GROUP * WARPS_IN_GROUP].history)
            fail("warp %td does not run the same wgmmas as the rest of its warpgroup",
                 &warp - warps);
    for (Warp& warp : warps)
        if (warp.history || warp.groups || warp.is_fenced) warp = {};
}

}  // namespace emulator
