// Decides when queued work runs. It keeps the order within a stream, and that which events demand, and no other.
//
// Work is eager or lazy. Eager work runs as soon as it may. Lazy work runs only when the host waits for it, or for
// something that depends on it.
#pragma once
#include <deque>
#include <functional>
#include <memory>
#include <vector>

namespace standin {

enum class Order { late, copies_first, kernels_first, random };
enum class Kind { copy, kernel, marker };

struct Stream;

// Point is passed once its stream has done so many pieces of work.
struct Point {
  Stream *stream = nullptr;
  uint64_t done = 0;
};

struct Stream {
  struct Work {
    bool eager;
    Point after;
    std::function<void()> run;
  };
  std::deque<Work> queue;
  uint64_t done = 0;
  bool eager = false;  // in the random order: that of the work added next

  Point end() { return {this, done + queue.size()}; }
};

inline bool passed(Point p) { return !p.stream || p.stream->done >= p.done; }

class Schedule {
 public:
  Schedule(Order order, uint64_t seed) : order(order), state(seed) {}

  // SplitMix64.
  uint64_t random(uint64_t below) {
    uint64_t z = state += 0x9e3779b97f4a7c15;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
    z = (z ^ z >> 27) * 0x94d049bb133111eb;
    return (z ^ z >> 31) % below;
  }

  // A stream lasts as long as the schedule, since events may point at it.
  Stream *new_stream() { return &streams.emplace_back(); }

  void add(Stream *stream, Kind kind, std::function<void()> run, Point after = {}) {
    stream->queue.push_back({is_eager(stream, kind), after, std::move(run)});
    run_eager();
  }

  void reach(Point p) {
    while (!passed(p)) {
      Point first = p.stream->queue.front().after;
      if (passed(first)) {
        step(*p.stream);
        run_eager();
      } else {
        reach(first);
      }
    }
  }

  void finish() {
    size_t n = streams.size(), first = n ? random(n) : 0;
    for (size_t i = 0; i < n; i++) reach(streams[(first + i) % n].end());
  }

 private:
  bool is_eager(Stream *stream, Kind kind) {
    if (kind == Kind::marker) return true;
    if (order != Order::random) return order == (kind == Kind::copy ? Order::copies_first : Order::kernels_first);
    if (random(3) == 0) stream->eager = !stream->eager;
    return stream->eager;
  }

  static void step(Stream &stream) {
    stream.queue.front().run();
    stream.queue.pop_front();
    stream.done++;
  }

  void run_eager() {
    for (bool moved = true; moved;) {
      moved = false;
      for (Stream &stream : streams) {
        while (!stream.queue.empty() && stream.queue.front().eager && passed(stream.queue.front().after)) {
          step(stream);
          moved = true;
        }
      }
    }
  }

  const Order order;
  uint64_t state;
  std::deque<Stream> streams;
};

}  // namespace standin
