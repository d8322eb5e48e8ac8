include(mpi_twins.cmake)
