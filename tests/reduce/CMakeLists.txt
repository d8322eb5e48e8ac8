unisono_add_test(host_fold_test SOURCES host_fold_test.cpp samples.cpp LIBRARIES hwy::hwy)
