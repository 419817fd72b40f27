# TRANSITION: until launch.py has switched.
def Runs(manifest, folder, workspace, uri, experiment):  # type: ignore[no-untyped-def]
    return manifest, folder, experiment
