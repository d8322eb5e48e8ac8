unisono_add_test(resources_test SOURCES resource_manager_test.cpp temp_space_test.cpp
                 LIBRARIES unisono_test_support LABELS gpu)
