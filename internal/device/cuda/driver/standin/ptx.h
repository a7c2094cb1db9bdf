// Reads from PTX what a driver would check.
#pragma once
#include <stdio.h>

#include <map>
#include <string>
#include <string_view>

namespace standin {

struct Entry {
  size_t arg_bytes = 0;  // 0 unless its only parameter is a struct
  unsigned max_threads = 1024;
  bool uses_shared = false;
};

struct Ptx {
  int version = 0;  // 7.0 is 70
  int target = 0;   // sm_61 is 61
  std::map<std::string, Entry> entries;

  explicit Ptx(std::string_view text) {
    Entry *entry = nullptr;
    int params = 0;
    while (!text.empty()) {
      std::string_view raw = text.substr(0, text.find('\n'));
      text.remove_prefix(std::min(text.size(), raw.size() + 1));
      if (entry && raw.find(".shared") != raw.npos) entry->uses_shared = true;
      size_t start = raw.find_first_not_of(" \t");
      if (start == raw.npos || raw[start] != '.') continue;
      std::string line(raw.substr(start));
      char name[256];
      unsigned x, y = 1, z = 1;
      if (sscanf(line.c_str(), ".version %u.%u", &x, &y) == 2) {
        version = 10 * x + y;
      } else if (sscanf(line.c_str(), ".target sm_%u", &x) == 1) {
        target = x;
      } else if (sscanf(line.c_str(), ".visible .entry %255[^( ]", name) == 1) {
        entry = &entries[name], params = 0;
      } else if (line.find(".func") != line.npos) {
        entry = nullptr;
      } else if (entry && line.starts_with(".param") && !line.ends_with(';')) {
        bool is_struct = sscanf(line.c_str(), ".param .align %*u .b8 %*[^[][%u]", &x) == 1;
        entry->arg_bytes = ++params == 1 && is_struct ? x : 0;
      } else if (entry && sscanf(line.c_str(), ".maxntid %u, %u, %u", &x, &y, &z) >= 1) {
        entry->max_threads = x * y * z;
      }
    }
  }
};

}  // namespace standin
