"""tether.py PARENT SIGNAL COMMAND... becomes COMMAND, which gets SIGNAL when PARENT dies.

A kernel that is restarted or killed then leaves no job behind to hold the GPUs and the run folder.
This is a script because Popen's preexec_fn is unsafe in a process with threads.
"""

import ctypes
import os
import sys

PR_SET_PDEATHSIG = 1

if __name__ == "__main__":
    parent, number, *command = sys.argv[1:]
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(int(number)))
    if os.getppid() == int(parent):
        os.execv(command[0], command)
