#pragma once

namespace simclr {

// From now on SIGUSR1, SIGTERM and SIGINT only ask for a stop, however often they come.
void catch_stop_signals();
// The last such signal that this process got, or 0.
int stop_signal();

}  // namespace simclr
