#include <dlfcn.h>

#include "device/harness.hpp"

namespace unisono::testing {
namespace {

TEST(HostCannotAccess, AsksADriverThatOthersLoadedButNeverLoadsOne) {
  const Child child([] {
    alignas(2) const std::array<char, 2> bytes{};
    EXPECT_FALSE(device::runtime().host_cannot_access(&bytes[1]));
    ASSERT_EQ(dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD), nullptr);

    std::string path(4096, '\0');
    ASSERT_GT(readlink("/proc/self/exe", path.data(), path.size()), 0);
    path = path.substr(0, path.rfind('/')) + "/libcuda.so.fake";
    ASSERT_NE(dlopen(path.c_str(), RTLD_LAZY), nullptr) << path;
    std::this_thread::sleep_for(a_while);  // A real driver takes longer to start.
    EXPECT_TRUE(device::runtime().host_cannot_access(&bytes[1]));
    EXPECT_FALSE(device::runtime().host_cannot_access(bytes.data()));
    const Child grandchild([&] { EXPECT_TRUE(device::runtime().host_cannot_access(&bytes[1])); });
  });
}

}  // namespace
}  // namespace unisono::testing
