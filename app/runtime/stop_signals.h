#pragma once

namespace simclr {

// From now on SIGUSR1, SIGTERM and SIGINT only ask for a stop, however often they come.
void catch_stop_signals();
// Until the next catch_stop_signals(), SIGINT ends the process, as does one that has already come.
void end_on_interrupt();
// The last of the three that this process got, or 0.
int stop_signal();

}  // namespace simclr
