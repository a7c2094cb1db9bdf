// Sparse attention. What a row sees is gathered into pages of its own, in the CPU's order, and attendSpan then reads those.
#pragma once

#include "attention.cuh"

// SparseRow is a row of the batch, with its share of the scratch memory.
struct SparseRow {
  void *scratch;
  uint16_t *state;  // its sequence's, or null
  int firstPage;    // its sequence's, in Group::pages
  int row, position;
  int count;  // of the slots that it gathers, or of the blocks that it scores
};

// Group is the rows in the grid's x.
struct Group {
  const SparseRow *rows;
  uint16_t *const *pages;  // whole ones, so that all layers have the same table
};

// Entries has a vector for each block of ratio positions, as kernels.EntryDims lays them out.
struct Entries {
  int64_t offset;  // in each page, in halves
  int size, ratio;

  // perPage is also how far apart the numbers of an entry lie.
  DEVICE int perPage() const { return max(1, pagePositions / ratio); }
  DEVICE const uint16_t *at(uint16_t *const *pages, int entry) const {
    return pages[((entry + 1) * ratio - 1) / pagePositions] + offset + entry % perPage();
  }
};

struct EntryStoring {
  Rows src;
  const Place *places;  // by row
  int size, perPage;
};

KERNEL(blockThreads) storeEntries(const EntryStoring a) {
  int row = blockIdx.x, col = threadCol();
  Place place = a.places[row];
  if (!place.page || col >= a.size) return;
  float4 entry = load<float4>(a.src[row] + col);
#pragma unroll
  for (int j = 0; j < 4; j++) place.page[(col + j) * a.perPage + place.slot] = toHalf(element(entry, j));
}

struct Gathering {
  Group group;
  Entries entries;  // of size 0 if the chosen blocks are seen as positions
  Rows choice;
  int64_t offset;  // of the layer's heads in a page or a state, in halves
  HeadDims dims;   // with no value for a latent head
  int heads, window, ring;
  int mostChosen;

  // layerPage returns the layer's heads in the page that has a position.
  DEVICE uint16_t *layerPage(SparseRow r, int position) const {
    int index = position / pagePositions;
    return (ring ? headOf(r.state, index % ring * heads, dims) : group.pages[r.firstPage + index]) + offset;
  }

  // block returns a row's nth chosen block. The unfinished one follows those.
  DEVICE int block(SparseRow r, int nth) const {
    int ended = (r.position + 1) / entries.ratio;
    if (ended <= mostChosen) return nth;
    if (nth == mostChosen) return ended;
    return max(0, min(__float2int_rn(choice[r.row][nth]), ended - 1));  // a wrong choice must not reach other memory
  }
};

constexpr int slotThreads = blockThreads / tileRows;

DEVICE void copyKey(uint16_t *__restrict__ to, const uint16_t *__restrict__ from, int stride, int dim) {
#pragma unroll 8
  for (int i = threadIdx.x / tileRows; i < dim; i += slotThreads) to[i * tileRows] = from[i * stride];
}

DEVICE void copyValue(uint16_t *__restrict__ to, const uint16_t *__restrict__ from, int dim) {
  constexpr int wordHalves = sizeof(uint4) / sizeof(uint16_t);
  for (int i = threadIdx.x / tileRows * wordHalves; i < dim; i += slotThreads * wordHalves) {
    int index = i / tileRows * pagePositions * tileRows + i % tileRows;
    store(to + index, load<uint4>(from + index));
  }
}

// gatherSeen has tiles of slots in the grid's y, and KV heads in its z. Slots beyond a row's count keep what they held, since
// attendSpan uses only positions that its bundle sees.
KERNEL(blockThreads) gatherSeen(const Gathering a) {
  SparseRow r = a.group.rows[blockIdx.x];
  int slot = blockIdx.y * tileRows + threadIdx.x % tileRows, ratio = a.entries.ratio, dim = a.dims.key;
  if (slot >= r.count) return;
  uint16_t *to = headOf(static_cast<uint16_t *>(r.scratch), slot / pagePositions * a.heads + blockIdx.z, a.dims);
  uint16_t *key = to + keyIndex(slot % pagePositions, dim);
  int window = min(a.window, r.position + 1);
  if (a.entries.size && slot >= window) {
    return copyKey(key, a.entries.at(a.group.pages + r.firstPage, a.block(r, slot - window)), a.entries.perPage(), dim);
  }
  // A window's position lies in the slot that is its remainder by the window's size.
  int position = a.entries.size ? r.position - (r.position - slot) % a.window : a.block(r, slot / ratio) * ratio + slot % ratio;
  const uint16_t *from = headOf(a.layerPage(r, position), blockIdx.z, a.dims);
  copyKey(key, from + keyIndex(position % pagePositions, dim), tileRows, dim);
  auto valueIndex = [&](int i) { return pagePositions * dim + i % pagePositions * tileRows; };
  copyValue(to + valueIndex(slot), from + valueIndex(position), a.dims.value);
}
