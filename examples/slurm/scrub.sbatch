#!/bin/sh
# Scrubs one node whenever it is idle, at most once a day. Start it with burnin on the PATH:
#   BURNIN_RESULTS=/shared/burnin sbatch --nodelist=tray01 scrub.sbatch --platform gb300-nvl72
# End them all with: scancel --name=burnin-scrub
#SBATCH --job-name=burnin-scrub
#SBATCH --nodes=1
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --time=30
#SBATCH --nice=1000000
#SBATCH --no-requeue
#SBATCH --output=/dev/null

# Tomorrow's job is queued first, so that preemption does not end the series.
sbatch --partition="$SLURM_JOB_PARTITION" --nodelist="$SLURMD_NODENAME" --begin=now+1days "$0" "$@"
exec burnin scrub "$@"
