#pragma once

#include "unisono/communicator.hpp"
#include "unisono/error.hpp"
#include "unisono/group.hpp"
#include "unisono/registration.hpp"
#include "unisono/version.hpp"
