"""Workers from a Slurm queue: the launch is Ray's head, and each worker is a job that joins it.

sizing            what a worker job asks for
jobs              keeps as many jobs in the queue as the trials need
worker            what runs inside a job
nodes             starts the head, and shows the jobs to the sweep as a cluster's nodes
queue, commands   call Slurm's programs
"""
