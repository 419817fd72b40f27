"""Execution turns a `TrialSpec` into a `TrialResult`, inline or on Ray Tune.

Read the modules in this order:

    dispatch                       hands out the schedule's trials, and takes back what they send
    inline                         runs them one after another
    tune, coordinator, worker      run them on Ray Tune
    resources, needs, packing      say what each one gets; `gpus`, `gpu_demand` and `usage` find that out
    isolation                      gives each trial a process of its own, in both cases
    running                        calls the objective in that process
    spool, file_server             carry its checkpoints and other large files to the driver
"""
