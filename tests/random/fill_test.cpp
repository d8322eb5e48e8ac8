#include <hwy/targets.h>

#include <cfenv>
#include <set>
#include <thread>

#include "device/harness.hpp"
#include "random/cases.hpp"

namespace unisono::testing {
namespace {

using ::testing::HasSubstr;

Bytes one_at_a_time(const FillCase& test, const GeneratorState& start, std::size_t count) {
  const std::size_t size = size_of(test.type);
  Bytes bytes(count * size);
  for (std::size_t i = 0; i < count; ++i) {
    const std::uint64_t bits = test.element(Draws(start, count), i);
    std::memcpy(&bytes[i * size], &bits, size);
  }
  return bytes;
}

TEST(Fill, EveryInstructionSetGivesTheScalarValues) {
  const GeneratorState start{11, 22, (std::uint64_t{1} << 34U) - 1003};
  const std::int64_t supported = hwy::SupportedTargets();
  for (const FillCase& test : all_fill_cases()) {
    const Bytes expected = one_at_a_time(test, start, 5000);
    // The lowest bit is the best target.
    for (std::int64_t targets = supported; targets != 0; targets &= targets - 1) {
      hwy::SetSupportedTargetsForTest(targets);
      Generator generator = generator_at(start);
      EXPECT_EQ(first_difference(test.filled(generator, 5000), expected), -1)
          << test.name << " with " << hwy::TargetName(targets & -targets);
    }
  }
  hwy::SetSupportedTargetsForTest(0);
}

TEST(Fill, PiecesOfAnySizeJoinUpAndTouchNothingElse) {
  for (const FillCase& test : all_fill_cases()) {
    const std::size_t size = size_of(test.type);
    Generator generator(1, 2);
    const Bytes whole = test.filled(generator, 2000);
    generator.set_offset(0);
    Bytes pieces(whole.size(), 0xA5);
    Bytes expected = pieces;
    std::size_t done = 0;
    for (const std::size_t count : {1, 2, 0, 3, 255, 256, 257, 5, 600, 7}) {
      test.fill(generator, Buffer(&pieces[done * size], count, test.type), {});
      done += count;
      std::memcpy(expected.data(), whole.data(), done * size);
      ASSERT_EQ(first_difference(pieces, expected), -1) << test.name << " up to " << done;
      ASSERT_EQ(generator.offset(), done);
    }
  }
}

TEST(Fill, ShardsMakeOneTensorForAnyNumberOfRanks) {
  constexpr std::size_t total = 1001;
  const GeneratorState start{5, 0, 7};
  for (const FillCase& test : all_fill_cases()) {
    Generator alone = generator_at(start);
    const Bytes whole = test.filled(alone, total);
    for (const std::size_t ranks : {2, 3, 7}) {
      Bytes joined;
      for (std::size_t rank = 0; rank < ranks; ++rank) {
        Generator generator = generator_at(start);
        const std::size_t first = total * rank / ranks;
        const Bytes shard =
            test.filled(generator, total * (rank + 1) / ranks - first, Shard{first, total});
        joined.insert(joined.end(), shard.begin(), shard.end());
        ASSERT_EQ(generator.state(), alone.state());
      }
      EXPECT_EQ(first_difference(joined, whole), -1) << test.name << ", " << ranks << " ranks";
    }
  }
}

TEST(Fill, ThreadsThatShareAGeneratorNeverShareAPosition) {
  Generator generator(9);
  std::vector<std::uint64_t> drawn(4000);
  std::vector<std::jthread> threads;
  for (std::size_t first = 0; first < drawn.size(); first += 1000) {
    threads.emplace_back([&, first] {
      for (std::size_t i = 0; i < 1000; i += 5) generator.bits(std::span(&drawn[first + i], 5));
    });
  }
  threads.clear();
  std::vector<std::uint64_t> expected(drawn.size());
  Generator(9).bits(expected);
  EXPECT_EQ(std::set(drawn.begin(), drawn.end()), std::set(expected.begin(), expected.end()));
}

TEST(Fill, HostLoopsDrawWhatAFillWouldHave) {
  std::vector<float> expected(20);
  Generator(3, 4).normal(expected);
  ParallelGenerator generator(3, 4, Device::cpu());
  generator.draw(20, {}, [&](const Draws& draws) {
    for (std::size_t i = 0; i + 4 <= draws.size(); ++i) {
      EXPECT_THAT(draws.four_at(i, random::Normal<float>()).values,
                  ::testing::ElementsAreArray(&expected[i], 4));
    }
  });
  EXPECT_EQ(generator.offset(), 20);
}

TEST(Fill, IgnoresTheCallersRoundingMode) {
  std::vector<float> expected(1000);
  std::vector<float> found(1000);
  Generator(1).normal(expected);
  std::fesetround(FE_UPWARD);
  Generator(1).normal(found);
  EXPECT_EQ(std::fegetround(), FE_UPWARD);
  std::fesetround(FE_TONEAREST);
  EXPECT_EQ(first_difference(found, expected), -1);
}

TEST(Fill, HalfPrecisionUniformStaysInRangeAfterRounding) {
  for (const DataType type : {DataType::float16, DataType::bfloat16}) {
    for (const auto [low, high] : {std::array{0.0, 1.0}, {-0.1, 0.1}, {0.7, 0.72}, {-3.0, -2.0}}) {
      std::vector<std::uint16_t> codes(50'000);
      Generator(1).uniform(Buffer(codes.data(), codes.size(), type), low, high);
      std::set<double> values;
      for (const unsigned code : codes) values.insert(decode_small_float(type, code));
      EXPECT_GE(*values.begin(), low);
      EXPECT_LT(*values.rbegin(), high);
      EXPECT_LT(*values.rbegin(), decode_small_float(type, encode_small_float(type, high)));
      EXPECT_GT(*values.rbegin() - *values.begin(), high - low - 0.016);
    }
  }
}

TEST(State, SavedBytesResumeTheSequence) {
  Generator generator(0x0102, 0x0304);
  std::vector<float> first(5);
  std::vector<float> second(5);
  generator.normal(first);
  const auto saved = generator.state().save();
  generator.normal(first);
  generator_at(GeneratorState::load(saved)).normal(second);
  EXPECT_EQ(first, second);
  EXPECT_THAT((std::bit_cast<std::array<std::uint64_t, 4>>(saved)),
              ::testing::ElementsAre(0x1'474E5255, 0x0102, 0x0304, 5));
}

void expect_refusal(const char* cause, const std::function<void()>& call) {
  EXPECT_THAT(message_of<InvalidArgument>(call), HasSubstr(cause));
}

TEST(State, RefusesOtherBytes) {
  auto saved = GeneratorState().save();
  expect_refusal("not 31", [&] { GeneratorState::load(std::span(saved).first(31)); });
  saved[4] = std::byte{2};
  expect_refusal("version 2", [&] { GeneratorState::load(saved); });
  saved[0] = std::byte{0};
  expect_refusal("not a saved generator state", [&] { GeneratorState::load(saved); });
}

TEST(Fill, RefusesBadArgumentsAndDoesNotAdvance) {
  Generator generator(1);
  std::vector<float> floats(4);
  std::vector<Float16> halves(4);
  std::vector<std::int8_t> bytes(8);
  std::vector<std::uint64_t> words(4);
  expect_refusal("not float32", [&] { generator.bits(floats); });
  expect_refusal("not float32", [&] { generator.integers(floats, 0, 1); });
  expect_refusal("not int8", [&] { generator.uniform(bytes); });
  expect_refusal("not int8", [&] { generator.normal(bytes); });
  expect_refusal("not opaque", [&] { generator.bernoulli(Buffer()); });
  expect_refusal("must be below", [&] { generator.integers(bytes, 3, 3); });
  expect_refusal("does not fit in int8", [&] { generator.integers(bytes, 0, 129); });
  expect_refusal("does not fit in int8", [&] { generator.integers(bytes, -129, 0); });
  expect_refusal("does not fit in uint64", [&] { generator.integers(words, -1, 1); });
  expect_refusal("is empty", [&] { generator.uniform(floats, 1, 1); });
  expect_refusal("is empty as float16", [&] { generator.uniform(halves, 1.0001, 1.0002); });
  expect_refusal("not a finite float16", [&] { generator.uniform(halves, 0, 1e5); });
  expect_refusal("high - low", [&] { generator.uniform(floats, -3e38, 3e38); });
  expect_refusal("low is nan", [&] { generator.uniform(floats, NAN, 1); });
  expect_refusal("negative", [&] { generator.normal(floats, 0, -1); });
  expect_refusal("the mean is inf", [&] { generator.normal(floats, INFINITY); });
  expect_refusal("probability is 1.5", [&] { generator.bernoulli(floats, 1.5); });
  expect_refusal("total of 5", [&] { generator.normal(floats, 0, 1, Shard{2, 5}); });
  expect_refusal("null", [&] { generator.bits(Buffer(nullptr, 1, DataType::int8)); });
  expect_refusal("aligned", [&] { generator.bits(Buffer(&bytes[1], 1, DataType::int32)); });
  expect_refusal("past 2^63", [&] { generator.set_offset(max_generator_offset + 1); });
  EXPECT_EQ(generator.offset(), 0);

  generator.set_offset(max_generator_offset - 8);
  generator.integers(bytes, -128, 128);
  expect_refusal("past 2^63", [&] { generator.bits(bytes); });
}

}  // namespace
}  // namespace unisono::testing
