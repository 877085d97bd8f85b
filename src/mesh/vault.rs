//! The directory that a mesh's nodes share. Each run of a node has its own in it, so a stale node spoils nothing.

use std::path::{Path, PathBuf};
use std::task::Poll;
use std::thread::JoinHandle;

use tickmesh_mesh::{NodeId, SavedNode, Vault};
use tickmesh_sim::Game;

use crate::{output, read_state};

type Reading<G> = JoinHandle<Result<SavedNode<G>, String>>;

pub(super) struct SharedDirectory<G: Game> {
    path: PathBuf,
    /// Replaying a log takes long, and the lease must be renewed meanwhile.
    reading: Option<(NodeId, Reading<G>)>,
}

fn read_estate<G: Game>(directory: &Path) -> Result<SavedNode<G>, String> {
    let Some(saved) = read_state::<G>(directory).map_err(|error| error.to_string())? else {
        output::log(&format!("warning: mesh: {} holds nothing to restore", directory.display()));
        return Ok(SavedNode::default());
    };
    saved.warnings.iter().for_each(|warning| output::log(&format!("warning: mesh: {warning}")));
    Ok(SavedNode::new(saved.entities(), saved.pending_effects(), &saved.owners, &saved.pending))
}

impl<G: Game> SharedDirectory<G> {
    pub fn new(path: &Path) -> Self {
        Self { path: path.to_owned(), reading: None }
    }

    pub fn of(&self, node: NodeId) -> PathBuf {
        self.path.join(format!("node-{node}"))
    }
}

impl<G: Game> Vault<G> for SharedDirectory<G> {
    fn fetch(&mut self, node: NodeId) -> Poll<Result<SavedNode<G>, String>> {
        match self.reading.take().filter(|(of, _)| *of == node) {
            Some((_, thread)) if thread.is_finished() => {
                return Poll::Ready(
                    thread.join().unwrap_or_else(|_| Err("reading them panicked".to_owned())),
                );
            }
            Some(reading) => self.reading = Some(reading),
            None => {
                let directory = self.of(node);
                let thread = std::thread::Builder::new()
                    .name("estate".to_owned())
                    .spawn(move || read_estate::<G>(&directory));
                self.reading =
                    Some((node, thread.map_err(|error| format!("cannot start a thread: {error}"))?));
            }
        }
        Poll::Pending
    }

    fn discard(&mut self, node: NodeId) {
        let directory = self.of(node);
        if let Some(error) = std::fs::remove_dir_all(&directory).err().filter(|_| directory.exists()) {
            output::log(&format!(
                "warning: mesh: {} is no longer needed, and cannot be deleted: {error}",
                directory.display()
            ));
        }
    }
}
