#pragma once

#include <span>
#include <vector>

#include "bench/contender.hpp"
#include "bench/measure.hpp"

namespace unisono::bench {

/// Prints each result to standard output as it comes: a table row, or a line of a JSON array.
class Report {
 public:
  /// `contender` must outlive this.
  Report(const Contender& contender, std::span<const Case> cases, bool json);
  Report(const Report&) = delete;
  Report& operator=(const Report&) = delete;
  /// Closes the array, after an error too.
  ~Report();

  void add(const Case& settled, const Measurement& measurement);

 private:
  void print_heading(const Case& first) const;
  void print_row(const Case& settled, const Measurement& measurement) const;
  void print_json(const Case& settled, const Measurement& measurement) const;

  const Contender* contender_;
  std::vector<std::size_t> widths_;
  bool json_;
  bool empty_ = true;
};

}  // namespace unisono::bench
