// Device memory, and the host memory that is pinned.
#pragma once
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <map>
#include <vector>

#include "kernel.h"

namespace standin {

constexpr size_t page_bytes = 4096;

constexpr size_t round_up(size_t n, size_t unit) { return (n + unit - 1) / unit * unit; }

// Maps garbage over reserved pages. It takes no RAM until it is written.
inline bool map_garbage(char *pages, size_t bytes, int protection) {
  constexpr size_t file_bytes = 2 << 20;
  static const int file = [] {
    int file = memfd_create("garbage", MFD_CLOEXEC);
    std::vector<uint64_t> words(file_bytes / 8, garbage);
    return write(file, words.data(), file_bytes) == file_bytes ? file : -1;
  }();
  for (size_t at = 0; at < bytes; at += file_bytes) {
    size_t n = std::min(file_bytes, bytes - at);
    if (mmap(pages + at, n, protection, MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE, file, 0) == MAP_FAILED) return false;
  }
  return true;
}

// Reserves addresses that fault. At a given place, it drops what was there.
inline char *reserve(size_t bytes, char *at = nullptr) {
  void *p = mmap(at, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (at ? MAP_FIXED : 0), -1, 0);
  return p == MAP_FAILED ? nullptr : static_cast<char *>(p);
}

// Returns the range that holds address, or null. Ranges are keyed by their start.
template <class Range> Range *holding(std::map<const char *, Range> &ranges, const char *address) {
  auto after = ranges.upper_bound(address);
  if (after == ranges.begin()) return nullptr;
  Range &range = (--after)->second;
  return address < range.start + range.bytes ? &range : nullptr;
}

// Vram faults on any access, but for the allocations that are open: those that the device has used during this call
// of the driver. An allocation ends as near to a faulting gap as its alignment allows. Its address is never used again.
class Vram {
 public:
  explicit Vram(size_t total) : total(total) {}
  Vram(const Vram &) = delete;
  ~Vram() {
    for (auto [start, bytes] : reserved) munmap(start, bytes);
  }

  const size_t total;
  size_t used = 0;

  size_t count() const { return allocations.size(); }

  char *allocate(size_t bytes) {
    if (bytes > total || charge(bytes) > total - used) return nullptr;
    size_t mapped = round_up(bytes, page_bytes);
    char *region = reserve(mapped + 2 * gap_bytes);
    if (!region) return nullptr;
    reserved.emplace_back(region, mapped + 2 * gap_bytes);
    char *pages = region + gap_bytes, *start = pages + mapped - round_up(bytes, 256);
    if (!map_garbage(pages, mapped, PROT_NONE)) return nullptr;
    allocations[start] = {start, bytes, pages, mapped};
    opened.reserve(allocations.size());  // open must not allocate, since a signal handler calls it
    used += charge(bytes);
    return start;
  }

  bool free(const char *start) {
    auto found = allocations.find(start);
    if (found == allocations.end()) return false;
    reserve(found->second.mapped, found->second.pages);
    used -= charge(found->second.bytes);
    allocations.erase(found);
    return true;
  }

  // Whether the bytes lie in one allocation.
  bool holds(const char *address, size_t bytes) {
    Allocation *a = holding(allocations, address);
    return a && bytes <= size_t(a->start + a->bytes - address);
  }

  bool open(const char *address) {
    Allocation *a = holding(allocations, address);
    if (a && !a->open) {
      a->open = true;
      opened.push_back(a);
      mprotect(a->pages, a->mapped, PROT_READ | PROT_WRITE);
    }
    return a;
  }

  // Closes all. It returns false if something was written just before or after an allocation.
  bool close() {
    bool intact = true;
    for (Allocation *a : opened) {
      intact &= is_garbage(std::max(a->pages, a->start - 256), a->start);
      intact &= is_garbage(a->start + a->bytes, a->pages + a->mapped);
      mprotect(a->pages, a->mapped, PROT_NONE);
      a->open = false;
    }
    opened.clear();
    return intact;
  }

 private:
  struct Allocation {
    char *start;
    size_t bytes;
    char *pages;
    size_t mapped;
    bool open = false;
  };

  static constexpr size_t gap_bytes = 1 << 20;

  // A driver packs small allocations, and gives large ones whole pages of 2 MiB.
  static size_t charge(size_t bytes) { return round_up(bytes, bytes > 1 << 20 ? 2 << 20 : 512); }

  static bool is_garbage(const char *from, const char *to) {
    for (; from < to; from++) {
      if (*from != char(garbage >> uintptr_t(from) % 2 * 8)) return false;
    }
    return true;
  }

  std::map<const char *, Allocation> allocations;
  std::vector<Allocation *> opened;
  std::vector<std::pair<char *, size_t>> reserved;
};

// Pinned is the host memory that the device may reach by itself.
class Pinned {
 public:
  ~Pinned() {
    for (auto &[start, range] : ranges) {
      if (range.allocated) munmap(range.start, range.bytes);
    }
  }

  size_t count() const { return ranges.size(); }

  char *allocate(size_t bytes) {
    char *start = reserve(bytes);
    if (!start || !map_garbage(start, round_up(bytes, page_bytes), PROT_READ | PROT_WRITE)) return nullptr;
    ranges[start] = {start, bytes, true};
    return start;
  }

  void add(char *start, size_t bytes) { ranges[start] = {start, bytes, false}; }

  bool remove(char *start, bool allocated) {
    auto found = ranges.find(start);
    if (found == ranges.end() || found->second.allocated != allocated) return false;
    if (allocated) munmap(start, found->second.bytes);
    ranges.erase(found);
    return true;
  }

  // Whether the bytes lie in one range.
  bool holds(const char *address, size_t bytes) {
    Range *r = holding(ranges, address);
    return r && bytes <= size_t(r->start + r->bytes - address);
  }

  bool overlaps(const char *address, size_t bytes) {
    auto next = ranges.lower_bound(address);
    return holding(ranges, address) || (next != ranges.end() && next->first < address + bytes);
  }

 private:
  struct Range {
    char *start;
    size_t bytes;
    bool allocated;  // by the driver, and not only registered
  };
  std::map<const char *, Range> ranges;
};

}  // namespace standin
