include(${CMAKE_CURRENT_LIST_DIR}/unisono-targets.cmake)
