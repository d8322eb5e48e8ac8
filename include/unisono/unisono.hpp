#pragma once

#include "unisono/communicator.hpp"
#include "unisono/device_guard.hpp"
#include "unisono/device_memory.hpp"
#include "unisono/error.hpp"
#include "unisono/event.hpp"
#include "unisono/generator.hpp"
#include "unisono/group.hpp"
#include "unisono/registration.hpp"
#include "unisono/resource_manager.hpp"
#include "unisono/stream.hpp"
#include "unisono/temp_space.hpp"
#include "unisono/version.hpp"
