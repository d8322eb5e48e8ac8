// Highway compiles this file once for each instruction set.

#include "reduce/host_loops.hpp"

#include <algorithm>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "reduce/float_environment.hpp"
#include "reduce/rule.hpp"
#include "reduce/simd_targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "reduce/host_loops.cpp"
#include <hwy/cache_control.h>
#include <hwy/foreach_target.h>

#include "reduce/simd_lanes-inl.hpp"

HWY_BEFORE_NAMESPACE();

#include "reduce/arithmetic-inl.hpp"

namespace unisono::reduce::HWY_NAMESPACE {
namespace {

constexpr std::size_t line_bytes = 64;
/// How far a loop fetches ahead of its loads.
constexpr std::size_t prefetch_bytes = 1024;
/// Below this size, aligning the stores costs more than it saves.
constexpr std::size_t least_aligned_bytes = 2048;

HWY_INLINE void prefetch(const std::byte* address, std::size_t bytes, bool own) {
  if (own) {
    for (std::size_t line = 0; line < bytes; line += line_bytes) {
#if HWY_ARCH_X86
      // The builtin emits this only under a flag that Highway's targets do not set.
      asm volatile("prefetchw %0" : : "m"(address[line]));
#else
      __builtin_prefetch(address + line, 1);
#endif
    }
  } else {
    for (std::size_t line = 0; line < bytes; line += line_bytes) __builtin_prefetch(address + line);
  }
}

/// Bytes to handle first, so that the rest of `address` starts a cache line.
HWY_INLINE std::size_t head_bytes(const std::byte* address, std::size_t bytes,
                                  std::size_t element_bytes) {
  const std::size_t head = -reinterpret_cast<std::uintptr_t>(address) % line_bytes;
  return bytes >= least_aligned_bytes && head % element_bytes == 0 ? head : 0;
}

/// Reads and writes up to one vector at an offset of each buffer.
struct Edge {
  static constexpr int vectors = 1;
  std::size_t offset, bytes;

  HWY_INLINE void read(const std::byte* buffer, Bytes* values) const {
    values[0] = bits_as<Bytes>(load_short(buffer + offset, bytes));
  }
  HWY_INLINE void write(std::byte* buffer, const Bytes* values) const {
    store_short(buffer + offset, bytes, bits_as<Chunk<vector_bytes>>(values[0]));
  }
};

/// Reads and writes several whole vectors at an offset of each buffer.
template <int count>
struct Block {
  static constexpr int vectors = count;
  static constexpr std::size_t bytes = count * vector_bytes;
  std::size_t offset, buffer_bytes;
  CacheHints hints;

  HWY_INLINE void read(const std::byte* buffer, Bytes* values) const {
    const std::byte* address = buffer + offset;
    if (offset + prefetch_bytes + bytes <= buffer_bytes) {
      prefetch(address + prefetch_bytes, bytes, hints.own_sources);
    }
    UNISONO_UNROLL
    for (int i = 0; i < count; ++i) values[i] = load<Bytes>(address + i * vector_bytes);
  }
  HWY_INLINE void write(std::byte* buffer, const Bytes* values) const {
    std::byte* address = buffer + offset;
    if (hints.stream_destinations &&
        reinterpret_cast<std::uintptr_t>(address) % vector_bytes == 0) {
      UNISONO_UNROLL
      for (int i = 0; i < count; ++i) stream(address + i * vector_bytes, values[i]);
    } else {
      UNISONO_UNROLL
      for (int i = 0; i < count; ++i) store(address + i * vector_bytes, values[i]);
    }
  }
};

/// Claims the lines that come before a Block's first prefetch.
HWY_NOINLINE void own_first_lines(std::span<const std::byte* const> buffers, std::size_t bytes) {
  for (const std::byte* buffer : buffers) prefetch(buffer, std::min(bytes, prefetch_bytes), true);
}

/// Not inlined, so that no arithmetic can move across the changes of mode.
HWY_NOINLINE void fold_with_ieee_floats(FoldFunction function, const Fold& fold) {
  const FloatControl callers = read_float_control();
  write_float_control(ieee_float_control);
  function(fold);
  write_float_control(callers);
}

template <class Element, Op op>
class FoldLoop {
 public:
  static void run(const Fold& fold) {
    if constexpr (std::is_floating_point_v<Value> || op == Op::average) {
      if (HWY_UNLIKELY(!floats_follow_ieee())) return fold_with_ieee_floats(run, fold);
    }
    if (fold.bytes < FullBlock::bytes) return run_edges(fold, 0, fold.bytes);
    run_blocks(fold);
  }

 private:
  using Stored = typename Format<Element>::Stored;
  using Value = typename Format<Element>::Value;
  static constexpr int parts = Format<Element>::parts;
  using FullBlock = Block<parts == 4 ? 2 : 4>;

  template <class Access>
  static HWY_INLINE void read(const Fold& fold, std::size_t source, const Access& access,
                              Lanes<Value>* values) {
    Bytes words[Access::vectors];
    access.read(fold.sources[source], words);
    UNISONO_UNROLL
    for (int i = 0; i < Access::vectors; ++i) {
      Format<Element>::unpack(bits_as<Lanes<Stored>>(words[i]), values + i * parts);
    }
    if constexpr (op == Op::scaled_sum) {
      const auto scale = scale_from<Value>(fold.scales[source]);
      UNISONO_UNROLL
      for (int i = 0; i < Access::vectors * parts; ++i) values[i] = scaled(values[i], scale);
    }
  }

  template <class Access>
  static HWY_INLINE void fold_at(const Fold& fold, const Access& access) {
    constexpr int count = Access::vectors * parts;
    Lanes<Value> totals[count];
    read(fold, 0, access, totals);
    for (std::size_t source = 1; source < fold.sources.size(); ++source) {
      Lanes<Value> next[count];
      read(fold, source, access, next);
      UNISONO_UNROLL
      for (int i = 0; i < count; ++i) totals[i] = combine<Value, op>(totals[i], next[i]);
    }
    if constexpr (op == Op::average) {
      const auto divisor = static_cast<std::int32_t>(fold.sources.size());
      UNISONO_UNROLL
      for (int i = 0; i < count; ++i) totals[i] = averaged<Value>(totals[i], divisor);
    }
    Bytes words[Access::vectors];
    UNISONO_UNROLL
    for (int i = 0; i < Access::vectors; ++i) {
      words[i] = bits_as<Bytes>(Format<Element>::pack(totals + i * parts));
    }
    for (std::byte* destination : fold.destinations) access.write(destination, words);
  }

  static HWY_NOINLINE void run_edges(const Fold& fold, std::size_t begin, std::size_t end) {
    for (; begin < end; begin += vector_bytes) {
      fold_at(fold, Edge{begin, std::min(end - begin, vector_bytes)});
    }
  }

  static HWY_NOINLINE void run_blocks(const Fold& shared) {
    const Fold fold = shared;  // A copy that the stores cannot alias stays in registers.
    if (fold.destinations.empty()) return;
    if (fold.hints.own_sources) own_first_lines(fold.sources, fold.bytes);
    std::size_t offset = head_bytes(fold.destinations[0], fold.bytes, sizeof(Element));
    if (offset != 0) run_edges(shared, 0, offset);
    for (; offset + FullBlock::bytes <= fold.bytes; offset += FullBlock::bytes) {
      fold_at(fold, FullBlock{offset, fold.bytes, fold.hints});
    }
    if (offset != fold.bytes) run_edges(shared, offset, fold.bytes);
    if (fold.hints.stream_destinations) hwy::FlushStream();
  }
};

template <class Access>
HWY_INLINE void relay_at(std::byte* output, std::byte* slot, const std::byte* input,
                         const Access& of_slot, const Access& of_others) {
  Bytes leaving[Access::vectors];
  Bytes arriving[Access::vectors];
  of_slot.read(slot, leaving);
  of_others.read(input, arriving);
  of_slot.write(slot, arriving);
  of_others.write(output, leaving);
}

void relay(std::byte* output, std::byte* slot, const std::byte* input, std::size_t bytes,
           CacheHints hints) {
  using FullBlock = Block<4>;
  // The slot is always overwritten next, and always read again soon.
  const CacheHints for_slot{.own_sources = true};
  const CacheHints for_others{.stream_destinations = hints.stream_destinations};
  prefetch(slot, std::min(bytes, prefetch_bytes), true);

  const std::size_t head = head_bytes(hints.stream_destinations ? output : slot, bytes, 1);
  for (std::size_t offset = 0; offset < bytes;) {
    const std::size_t rest = (offset < head ? head : bytes) - offset;
    if (HWY_LIKELY(rest >= FullBlock::bytes)) {
      relay_at(output, slot, input, FullBlock{offset, bytes, for_slot},
               FullBlock{offset, bytes, for_others});
      offset += FullBlock::bytes;
    } else {
      const Edge edge{offset, std::min(rest, vector_bytes)};
      relay_at(output, slot, input, edge, edge);
      offset += edge.bytes;
    }
  }
  if (hints.stream_destinations) hwy::FlushStream();
}

template <class Element, Op op>
constexpr FoldFunction loop_of() {
  if constexpr (is_rule<Element, op>) return FoldLoop<Element, op>::run;
  return nullptr;
}

template <class Element, Op... ops>
constexpr void add_loops(HostLoops& loops, OpList<ops...> /*ops*/) {
  for (std::size_t type = 0; type < HostLoops::type_count; ++type) {
    for (std::size_t op = 0; op < HostLoops::op_count; ++op) {
      const auto rule = rule_for(static_cast<DataType>(type), static_cast<Op>(op));
      if (!rule || rule->type != data_type_of<Element>) continue;
      ((rule->op == ops ? loops.folds[type][op] = loop_of<Element, ops>() : nullptr), ...);
    }
  }
}

template <class... Elements>
constexpr HostLoops make_loops(TypeList<Elements...> /*elements*/) {
  HostLoops loops{.relay = relay};
  (add_loops<Elements>(loops, RuleOps{}), ...);
  return loops;
}

const HostLoops* target_loops() {
  static constexpr HostLoops loops = make_loops(RuleElements{});
  return &loops;
}

}  // namespace
}  // namespace unisono::reduce::HWY_NAMESPACE

HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace unisono::reduce {

HWY_EXPORT(target_loops);

const HostLoops& choose_host_loops() { return *HWY_DYNAMIC_DISPATCH(target_loops)(); }

}  // namespace unisono::reduce
#endif
