target_sources(unisono_internal PRIVATE names.cpp settings.cpp)
