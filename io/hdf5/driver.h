// The virtual file driver through which HDF5 reads and writes every file, external links and the
// sources of virtual datasets included. For the sources in io/ alone.
//
// HDF5's default driver cannot reopen a file under its handles, and the library reports a failed
// system call as damage, as an absent attribute, or (in a virtual dataset) as fill values. This one
// retries reads as File does, and keeps its failures for run_checked() to throw.
#pragma once

#include <hdf5.h>

#include <functional>
#include <string>
#include <vector>

namespace simclr::hdf5 {

// For H5Pset_driver, under the Lock.
hid_t driver();

// Runs calls into HDF5 under the Lock. If I/O failed in them, this throws that failure, whatever
// `calls` made of it. All calls that can touch a file belong in one of these two.
void run_checked(const std::string& path, const std::function<void()>& calls);

// The same inside retry_io(), for calls that only read.
void run_retried(const std::string& path, const std::function<void()>& calls);

// The files that HDF5 opens in these calls, as it does to follow external links.
std::vector<std::string> files_opened_by(const std::function<void()>& calls);

}  // namespace simclr::hdf5
