target_sources(unisono_internal PRIVATE system_error.cpp)
