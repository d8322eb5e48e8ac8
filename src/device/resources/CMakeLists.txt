target_sources(unisono_internal PRIVATE resource_manager.cpp temp_space.cpp)
