#include "reduce/step_table.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <optional>

#include "reduce/rule.hpp"

namespace unisono::reduce {
namespace {

using Step = StepList::Step;

bool is_empty(const Step& step) { return step.bytes == 0 || step.destination_count == 0; }

bool is_in_place(const StepList& list, const Step& step) {
  return std::ranges::equal(list.sources(step), list.destinations(step));
}

/// Empty if the step is not valid.
std::optional<Rule> rule_of(const Step& step) {
  if (step.kind != StepKind::copy && step.kind != StepKind::swap) {
    return step.source_count == 0 ? std::nullopt : rule_for(step.type, step.op);
  }
  const bool valid = step.kind == StepKind::copy
                         ? step.source_count == 1
                         : step.source_count == 2 && step.destination_count == 2;
  return valid ? std::optional(Rule{step.type, step.op}) : std::nullopt;
}

std::size_t scale_words(std::size_t scales) { return scales + (scales + 63) / 64; }

std::size_t words_for(const StepList& list, const Step& step) {
  return words_per_step + step.source_count + scale_words(list.scales(step).size()) +
         (is_in_place(list, step) ? 0 : step.destination_count);
}

std::uint8_t agreement_of(const StepList& list, const Step& step) {
  const auto first = std::bit_cast<std::uintptr_t>(list.sources(step)[0]);
  std::uintptr_t differences = 16;
  const auto compare = [&](const std::byte* address) {
    differences |= first ^ std::bit_cast<std::uintptr_t>(address);
  };
  std::ranges::for_each(list.sources(step), compare);
  // Destination 0 of an exclusive scan may be anything.
  std::ranges::for_each(
      list.destinations(step).subspan(step.kind == StepKind::exclusive_scan ? 1 : 0), compare);
  return static_cast<std::uint8_t>(differences & -differences);
}

std::uint16_t blocks_for(std::size_t bytes, std::size_t total_bytes, std::uint32_t max_blocks) {
  constexpr std::size_t bytes_a_pass = 8192;
  const std::size_t useful = (bytes - 1) / bytes_a_pass + 1;
  if (useful == 1) return 1;
  const auto fair = static_cast<std::size_t>(static_cast<double>(bytes) /
                                             static_cast<double>(total_bytes) * max_blocks);
  return static_cast<std::uint16_t>(std::clamp<std::size_t>(fair, 1, useful));
}

/// Appends to a table that is known to have room.
class TableWriter {
 public:
  TableWriter(LargeTable& table, std::size_t step_count)
      : table_(table), used_(step_count * words_per_step) {
    table.step_count = 0;
    table.block_count = 0;
  }

  void add(const StepList& list, const Step& step, Rule rule, std::uint16_t blocks) {
    const std::uint16_t sources = add_addresses(list.sources(step));
    add_scales(list.scales(step));
    const PackedStep packed{
        .bytes = step.bytes,
        .first_block = static_cast<std::uint16_t>(table_.block_count),
        .block_count = blocks,
        .sources = sources,
        .destinations = is_in_place(list, step) ? sources : add_addresses(list.destinations(step)),
        .source_count = static_cast<std::uint16_t>(step.source_count),
        .destination_count = static_cast<std::uint16_t>(step.destination_count),
        .kind = step.kind,
        .type = rule.type,
        .op = rule.op,
        .agreement = agreement_of(list, step)};
    std::memcpy(&table_.words[table_.step_count++ * words_per_step], &packed, sizeof(packed));
    table_.block_count += blocks;
  }

 private:
  std::uint16_t add_addresses(std::span<const std::byte* const> addresses) {
    const auto first = static_cast<std::uint16_t>(used_);
    for (const std::byte* address : addresses) {
      table_.words[used_++] = std::bit_cast<std::uint64_t>(address);
    }
    return first;
  }

  void add_scales(std::span<const Scale> scales) {
    const std::span words = std::span(table_.words).subspan(used_, scale_words(scales.size()));
    used_ += words.size();
    std::ranges::fill(words, 0);
    for (std::size_t i = 0; i < scales.size(); ++i) {
      const bool is_address = scales[i].address != nullptr;
      words[i] = is_address ? std::bit_cast<std::uint64_t>(scales[i].address) : scales[i].bits;
      words[scales.size() + i / 64] |= static_cast<std::uint64_t>(is_address) << (i % 64);
    }
  }

  LargeTable& table_;
  std::size_t used_;
};

}  // namespace

Packing pack_steps(const StepList& list, std::span<const Step> steps, std::uint32_t max_blocks,
                   LargeTable& table) {
  Packing packing{};
  std::size_t step_count = 0;
  std::size_t total_bytes = 0;
  for (const Step& step : steps) {
    if (!is_empty(step)) {
      const std::size_t words = packing.words_used + words_for(list, step);
      if (words > LargeTable::capacity || !rule_of(step)) break;
      packing.words_used = words;
      ++step_count;
      total_bytes += step.bytes;
    }
    ++packing.steps_taken;
  }

  TableWriter writer(table, step_count);
  for (const Step& step : steps.first(packing.steps_taken)) {
    const std::optional<Rule> rule = rule_of(step);
    if (rule && !is_empty(step))
      writer.add(list, step, *rule, blocks_for(step.bytes, total_bytes, max_blocks));
  }
  return packing;
}

}  // namespace unisono::reduce
