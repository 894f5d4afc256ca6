#pragma once

namespace simclr {

// Call before MPI starts. A parallel HDF5 that starts later has MPI_Finalize shut it down, which
// crashes on a file that has failed to close.
void start_hdf5();

}  // namespace simclr
