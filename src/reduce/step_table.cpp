#include "reduce/step_table.hpp"

#include <algorithm>
#include <bit>
#include <limits>
#include <new>
#include <optional>

#include "reduce/rule.hpp"

namespace unisono::reduce {
namespace {

using Step = StepList::Step;

/// Room for this many is set aside before their addresses; the largest step must fit behind it.
constexpr std::size_t max_steps = 320;
constexpr std::uint32_t max_blocks = std::numeric_limits<std::int32_t>::max();

bool is_empty(const Step& step) { return step.bytes == 0 || step.destination_count == 0; }

/// Empty if the step is not valid.
std::optional<Rule> rule_of(const Step& step) {
  if (!is_move(step.kind)) {
    return step.source_count == 0 ? std::nullopt : rule_for(step.type, step.op);
  }
  const bool valid = step.kind == StepKind::copy
                         ? step.source_count == 1
                         : step.source_count == 2 && step.destination_count == 2;
  return valid ? std::optional(Rule{step.type, step.op}) : std::nullopt;
}

std::size_t scale_words(std::size_t scales) { return scales + (scales + 63) / 64; }

std::uint64_t word_of(const void* address) { return std::bit_cast<std::uint64_t>(address); }

class TableWriter {
 public:
  TableWriter(LargeTable& table, std::size_t step_count)
      : table_(table), used_(step_count * words_per_step) {
    table.step_count = 0;
    table.block_count = 0;
  }

  [[nodiscard]] std::size_t words_used() const { return used_; }

  /// False if the step is not valid or there is no room for it.
  bool add(const StepList& list, const Step& step) {
    const std::optional<Rule> rule = rule_of(step);
    const auto sources = list.sources(step);
    const auto destinations = list.destinations(step);
    const auto scales = list.scales(step);
    const std::size_t words = sources.size() + scale_words(scales.size()) + destinations.size();
    const std::uint64_t tiles = tiles_in(step.kind, step.bytes);
    if (!rule || used_ + words > LargeTable::capacity || tiles > max_blocks - table_.block_count) {
      return false;
    }

    const auto sources_at = static_cast<std::uint16_t>(used_);
    std::uint16_t destinations_at = sources_at;
    std::uint64_t differences = 16 | add_addresses(sources, sources[0]);
    if (!scales.empty()) add_scales(scales);
    // With a predicate this stays a short loop, where it would become a call of memcmp.
    if (!std::ranges::equal(sources, destinations, [](auto* a, auto* b) { return a == b; })) {
      destinations_at = static_cast<std::uint16_t>(used_);
      // Destination 0 of an exclusive scan may be anything.
      const std::size_t unused = step.kind == StepKind::exclusive_scan ? 1 : 0;
      add_addresses(destinations.first(unused), sources[0]);
      differences |= add_addresses(destinations.subspan(unused), sources[0]);
    }
    new (&table_.words[table_.step_count++ * words_per_step])
        PackedStep{.bytes = step.bytes,
                   .first_block = table_.block_count,
                   .sources = sources_at,
                   .destinations = destinations_at,
                   .source_count = static_cast<std::uint16_t>(sources.size()),
                   .destination_count = static_cast<std::uint16_t>(destinations.size()),
                   .kind = step.kind,
                   .type = rule->type,
                   .op = rule->op,
                   .agreement = static_cast<std::uint8_t>(differences & -differences)};
    table_.block_count += tiles;
    return true;
  }

 private:
  /// Returns the bits in which any of them differs from `reference`.
  std::uint64_t add_addresses(std::span<const std::byte* const> addresses, const void* reference) {
    std::uint64_t differences = 0;
    for (const std::byte* address : addresses) {
      table_.words[used_++] = word_of(address);
      differences |= word_of(address) ^ word_of(reference);
    }
    return differences;
  }

  void add_scales(std::span<const Scale> scales) {
    const std::span words = std::span(table_.words).subspan(used_, scale_words(scales.size()));
    used_ += words.size();
    std::ranges::fill(words, 0);
    for (std::size_t i = 0; i < scales.size(); ++i) {
      const bool is_address = scales[i].address != nullptr;
      words[i] = is_address ? word_of(scales[i].address) : scales[i].bits;
      words[scales.size() + i / 64] |= static_cast<std::uint64_t>(is_address) << (i % 64);
    }
  }

  LargeTable& table_;
  std::size_t used_;
};

}  // namespace

Packing pack_steps(const StepList& list, std::span<const Step> steps, LargeTable& table) {
  steps = steps.first(std::min(steps.size(), max_steps));
  TableWriter writer(table, steps.size());
  std::size_t taken = 0;
  while (taken < steps.size() && (is_empty(steps[taken]) || writer.add(list, steps[taken]))) {
    ++taken;
  }
  return {taken, writer.words_used()};
}

}  // namespace unisono::reduce
