#pragma once

#include <functional>
#include <thread>

namespace unisono::bootstrap {

/// A thread of the library. It takes no signals: they are for the application's threads.
std::thread start_thread(const char* name, std::function<void()> body);

}  // namespace unisono::bootstrap
