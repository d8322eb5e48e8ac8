#include <gmock/gmock.h>
#include <sys/wait.h>

#include <cstdio>
#include <nlohmann/json.hpp>
#include <set>
#include <string>

#include "bench/case.hpp"
#include "support/test_gpu.hpp"

namespace unisono::bench {
namespace {

using nlohmann::json;
using ::testing::ContainsRegex;
using ::testing::HasSubstr;

struct Finished {
  int status = -1;
  std::string output;  ///< Standard output and standard error.
};

/// Runs a shell command in which $UNISONO is the program.
Finished run(const std::string& command) {
  setenv("UNISONO", UNISONO_PROGRAM, 1);
  std::FILE* pipe = popen((command + " 2>&1").c_str(), "r");
  Finished finished;
  for (int letter = std::fgetc(pipe); letter != EOF; letter = std::fgetc(pipe)) {
    finished.output += static_cast<char>(letter);
  }
  const int status = pclose(pipe);
  finished.status = WIFEXITED(status) ? WEXITSTATUS(status) : -1;
  return finished;
}

Finished bench(const std::string& options) { return run("\"$UNISONO\" bench " + options); }

/// Each row has passed the command's own check.
json rows_of(const std::string& options) {
  const Finished finished = bench("--json --seconds 0 " + options);
  EXPECT_EQ(finished.status, 0) << options << "\n" << finished.output;
  return finished.status == 0 ? json::parse(finished.output) : json::array();
}

std::size_t distinct(const json& rows, const char* field) {
  std::set<json> values;
  for (const json& row : rows) values.insert(row.at(field));
  values.erase(nullptr);
  return values.size();
}

TEST(BenchCommand, PrintsATableWithAColumnForWhatVaries) {
  const auto [status, output] = bench("-n 2 -s 8,1.5K -t fp32,BF16 --seconds 0.01");
  EXPECT_EQ(status, 0);
  EXPECT_THAT(output, HasSubstr("2 ranks on cpu"));
  EXPECT_THAT(output, HasSubstr("operation=all_reduce op=sum memory=ordinary place=in"));
  EXPECT_THAT(output, ContainsRegex("\ntype +size +median us +best us +bus GB/s\n"));
  EXPECT_THAT(output, ContainsRegex("\nbfloat16 +1.5 KiB( +[0-9]+\\.[0-9]+){3}\n$"));
}

TEST(BenchCommand, PrintsJsonWithTheSizeThatRan) {
  const json rows = rows_of("-n 3 all-gather -s 100 --also '-s 1K --mode group -k 4'");
  ASSERT_EQ(rows.size(), 2);
  EXPECT_EQ(rows[0].at("operation"), "all_gather");
  EXPECT_EQ(rows[0].at("ranks"), 3);
  EXPECT_EQ(rows[0].at("bytes"), 108);
  EXPECT_EQ(rows[0].at("op"), nullptr);
  EXPECT_LE(rows[0].at("best_us"), rows[0].at("median_us"));
  const auto bus_bytes = [](const json& row) {
    return row.at("bus_gb_per_s").get<double>() * row.at("median_us").get<double>() * 1000;
  };
  EXPECT_NEAR(bus_bytes(rows[0]), 108 * 2.0 / 3, 1e-6);
  EXPECT_NEAR(bus_bytes(rows[1]), 4 * 1024 * 4.0 / 3, 1e-6);
}

TEST(BenchCommand, RunsAloneAndUnderALauncher) {
  EXPECT_THAT(bench("-s 8 --seconds 0").output, HasSubstr("1 rank on"));
  EXPECT_THAT(run(R"("$UNISONO" run -n 2 -- "$UNISONO" bench -s 8 --seconds 0)").output,
              HasSubstr("2 ranks on"));
}

TEST(BenchCommand, RunsEveryOperationInEveryForm) {
  for (const char* ranks : {"-n 3", "-n 2 --threads"}) {
    const json rows = rows_of(std::string(ranks) +
                              " all -s 0,8,40K --place in,out -m ordinary,allocate"
                              " --also 'all -s 5K --mode blocking,async,group -k 3'");
    EXPECT_EQ(distinct(rows, "operation"), operations.size());
    EXPECT_EQ(distinct(rows, "mode"), 4);
  }
}

TEST(BenchCommand, RunsEveryTypeAndOperator) {
  const json rows = rows_of(
      "-n 3 -s 1K -t all --also '-s 1K -t int8,uint64,bool --op product,min,bit_and,bit_or,bit_xor'"
      " --also 'all_reduce_parts,scan -s 1K -t int8,float8_e4m3,float8_e5m2,fp16,bf16,fp32,fp64"
      " --op product,max,average,scaled_sum' --also '-s 1K -t int32,fp64 --op custom'");
  EXPECT_EQ(distinct(rows, "type"), 17);
  EXPECT_EQ(distinct(rows, "op"), 10);
}

TEST(BenchCommand, NamesWhatIsWrongBeforeItStartsRanks) {
  const std::pair<const char*, const char*> bad[] = {
      {"-n 2 all_redcue", "unknown operation 'all_redcue': choose from all_reduce,"},
      {"-n 2 -t float128", "unknown type 'float128'"},
      {"-n 2 -s 8,4X", "bad size '4X'"},
      {"-n 2 -k 0", "--calls takes whole numbers from 1 to"},
      {"-n 2 --seconds=-1", "--seconds takes 0 to"},
      {"-n 2 --cores 3-1", "--cores takes"},
      {"-n 2 -d tpu", "unknown device 'tpu'"},
      {"-n 2 -d cuda:x", "not 'x'"},
      {"-n 2 --also '--json'", "--also '--json'"},
      {"all -t all --op all --mode all -s 1..1G", "more than"},
      {"-n 0", "--ranks"},
      {"--threads", "--ranks"}};
  for (const auto& [options, message] : bad) {
    const auto [status, output] = bench(options);
    EXPECT_EQ(status, 2) << options;
    EXPECT_THAT(output, HasSubstr(message));
  }
}

TEST(BenchCommand, FailsWithTheCauseWhenACaseCannotRun) {
  const std::pair<const char*, const char*> bad[] = {
      {"send", "at least 2 ranks"},
      {"-n 2 --op bit_xor", "bit_xor"},
      {"-n 2 --mode graph", "need --device cuda"},
      {"-n 2 --threads -m registered", "no 'registered' memory on the CPU"},
      {"-n 2 --threads --cores 0,1023", "may not run on core"},
      {"-n 2 -s 1T -k 4096", "exceed this host's"}};
  for (const auto& [options, message] : bad) {
    const auto [status, output] = bench(options);
    EXPECT_EQ(status, 1) << options;
    EXPECT_THAT(output, HasSubstr(message));
  }
}

TEST(BenchCommand, RefusesAGpuThatIsNotThere) {
  const auto [status, output] = run("CUDA_VISIBLE_DEVICES= \"$UNISONO\" bench -d cuda");
  EXPECT_EQ(status, 1);
  EXPECT_THAT(output, ContainsRegex("CUDA|GPU"));
}

TEST(BenchCommand, RunsEveryOperationOnAGpu) {
  if (!unisono::testing::real_gpu_present()) GTEST_SKIP() << "no GPU";
  for (const char* ranks : {"-n 2", "-n 2 --threads"}) {
    const json rows = rows_of(std::string(ranks) +
                              " -d cuda all -s 40K -m all"
                              " --also '-s 1K --mode all -k 3 --between all'"
                              " --also 'all_to_all,ring -s 1K --mode graph'");
    EXPECT_EQ(distinct(rows, "operation"), operations.size());
    EXPECT_EQ(distinct(rows, "mode"), 5);
  }
}

}  // namespace
}  // namespace unisono::bench
