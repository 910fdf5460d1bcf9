//! What a launcher such as `mpirun` or `srun` tells a process through its environment.

use std::env;

/// Whether `mpirun`, or a launcher that speaks PMIx or PMI, started this process beside others.
pub fn is_one_of_many() -> bool {
    let has_rank = ["PMIX_RANK", "PMI_RANK"].iter().any(|name| env::var_os(name).is_some());
    has_rank && launched_processes() != Some(1)
}

/// How many processes the launcher says that it started.
pub fn launched_processes() -> Option<usize> {
    let names = ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"];
    names.iter().find_map(|name| env::var(name).ok()?.parse().ok())
}
