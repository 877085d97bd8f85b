//! Running the workers' jobs between two barriers of a replay, and timing them.

use std::time::{Duration, Instant};

use tickmesh_shard_workers::Job;

#[derive(Default)]
pub(super) struct Runner {
    pub has_threads: bool,
    /// With threads, the time that has passed. Without, the sum of each slowest job's time.
    pub critical_path: Duration,
}

impl Runner {
    pub fn run(&mut self, mut jobs: Vec<Job>) {
        let time = |job: Job| {
            let began = Instant::now();
            job();
            began.elapsed()
        };
        self.critical_path += match jobs.pop_if(|_| self.has_threads) {
            None => jobs.into_iter().map(time).max().unwrap_or_default(),
            Some(own) => time(Box::new(|| {
                std::thread::scope(|scope| {
                    let threads: Vec<_> = jobs.into_iter().map(|job| scope.spawn(job)).collect();
                    own();
                    // The game's own message must reach the caller.
                    for thread in threads {
                        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
                    }
                })
            })),
        };
    }
}
