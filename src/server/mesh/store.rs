//! The directory that a mesh's nodes share. Each run of a node has its own in it, so a stale node spoils nothing.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::task::Poll;
use std::thread::JoinHandle;

use tickmesh_mesh::{CheckpointStore, ClusterMap, JoinError, NodeId, Registry, SavedNode};
use tickmesh_replay::copy_segments;
use tickmesh_sim::Game;

use crate::StateError;
use crate::server::recovery::{Successor, read_state_for};
use crate::server::runtime::spawn;

type Reading<G> = JoinHandle<Result<SavedNode<G>, String>>;

pub(super) struct SharedDirectory<G: Game> {
    path: PathBuf,
    successor: Successor,
    /// Replaying a log takes long, and the lease must be renewed meanwhile.
    reading: Option<(NodeId, Reading<G>)>,
}

pub(super) fn node_directory(shared: &Path, node: NodeId) -> PathBuf {
    shared.join(format!("node-{node}"))
}

fn read_failed_node<G: Game>(
    shared: &Path,
    node: NodeId,
    successor: &Successor,
) -> Result<SavedNode<G>, String> {
    let directory = &node_directory(shared, node);
    let saved = read_state_for::<G>(directory, successor).map_err(|error| error.to_string())?;
    let Some(saved) = saved else {
        log!("warning: mesh: {} holds nothing to restore", directory.display());
        return Ok(SavedNode::default());
    };
    saved.warnings.iter().for_each(|warning| log!("warning: mesh: {warning}"));
    // The node's directory is deleted once its entities are restored, so the copy goes beside it.
    if !saved.warnings.is_empty() {
        let copy = copy_segments(directory, shared, &format!("-node-{node}"))
            .map_err(|error| format!("{} cannot be copied: {error}", directory.display()))?;
        log!("mesh: the state as it was is kept in {}", copy.display());
    }
    let node = SavedNode::new(saved.entities(), saved.pending_effects(), &saved.owners, &saved.pending);
    Ok(node.resumed(saved.rules(), saved.downtime))
}

impl<G: Game> SharedDirectory<G> {
    pub fn new(path: &Path, successor: Successor) -> Self {
        Self { path: path.to_owned(), successor, reading: None }
    }

    /// Refuses a user who could not restore the other nodes, and a build that cannot restore a stopped mesh in full.
    /// In a running mesh, the nodes that are there do the restoring.
    pub fn check(&self, registry: &mut dyn Registry) -> Result<(), JoinError> {
        let listing = registry.read()?;
        let is_denied =
            |path: &PathBuf| path.read_dir().is_err_and(|it| it.kind() == ErrorKind::PermissionDenied);
        if let Some(path) =
            ClusterMap::stored_nodes(&listing).into_iter().map(|node| self.of(node)).find(is_denied)
        {
            return Err(JoinError::Refused(format!(
                "cannot read {}: every node must run under the same numeric user id",
                path.display()
            )));
        }
        if !listing.reports.is_empty() {
            return Ok(());
        }
        let refusal = |node| match read_state_for::<G>(&self.of(node), &self.successor) {
            Err(StateError::Incompatible(reason)) => Some(reason),
            // One damaged directory must not keep the rest of the world from starting.
            Ok(_) | Err(StateError::Unreadable(_)) => None,
        };
        let refusals: Vec<_> = ClusterMap::stored_nodes(&listing).into_iter().filter_map(refusal).collect();
        if refusals.is_empty() { Ok(()) } else { Err(JoinError::Refused(refusals.join("\n"))) }
    }

    pub fn of(&self, node: NodeId) -> PathBuf {
        node_directory(&self.path, node)
    }
}

impl<G: Game> CheckpointStore<G> for SharedDirectory<G> {
    fn fetch(&mut self, node: NodeId) -> Poll<Result<SavedNode<G>, String>> {
        match self.reading.take().filter(|(of, _)| *of == node) {
            Some((_, thread)) if thread.is_finished() => {
                return Poll::Ready(
                    thread.join().unwrap_or_else(|_| Err("reading them panicked".to_owned())),
                );
            }
            Some(reading) => self.reading = Some(reading),
            None => {
                let (shared, successor) = (self.path.clone(), self.successor.clone());
                let thread = spawn("failed-node", move || read_failed_node::<G>(&shared, node, &successor));
                self.reading = Some((node, thread.map_err(|failure| failure.to_string())?));
            }
        }
        Poll::Pending
    }

    fn discard(&mut self, node: NodeId) {
        let directory = self.of(node);
        if let Some(error) = std::fs::remove_dir_all(&directory).err().filter(|_| directory.exists()) {
            log!(
                "warning: mesh: {} is no longer needed, and cannot be deleted: {error}",
                directory.display()
            );
        }
    }
}
