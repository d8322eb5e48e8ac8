# One twin of `unisono bench` for each MPI whose compiler wrapper is named. FindMPI knows only one
# MPI a build, so the wrappers are asked directly.
function(unisono_add_mpi_twin mpi wrapper show_flag)
  if(NOT wrapper)
    return()
  endif()
  execute_process(COMMAND ${wrapper} ${show_flag} OUTPUT_VARIABLE command
                  COMMAND_ERROR_IS_FATAL ANY)
  separate_arguments(command UNIX_COMMAND "${command}")
  foreach(flag I L l)
    set(given_${flag} ${command})
    list(FILTER given_${flag} INCLUDE REGEX "^-${flag}")
    list(TRANSFORM given_${flag} REPLACE "^-${flag}" "")
  endforeach()

  set(twin bench_${mpi})
  add_executable(${twin} mpi_twin.cpp)
  target_compile_definitions(${twin} PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
  target_include_directories(${twin} SYSTEM PRIVATE ${given_I})
  target_link_directories(${twin} PRIVATE ${given_L})
  target_link_libraries(${twin} PRIVATE unisono_bench_harness unisono_internal ${given_l})
  target_link_options(${twin} PRIVATE LINKER:--allow-shlib-undefined)
endfunction()

set(UNISONO_OPENMPI_MPICC "" CACHE FILEPATH "Open MPI's mpicc, to build bench_openmpi")
set(UNISONO_MPICH_MPICC "" CACHE FILEPATH "MPICH's mpicc, to build bench_mpich")
unisono_add_mpi_twin(openmpi "${UNISONO_OPENMPI_MPICC}" --showme)
unisono_add_mpi_twin(mpich "${UNISONO_MPICH_MPICC}" -show)
