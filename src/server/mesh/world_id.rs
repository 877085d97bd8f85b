//! The file that ties a shared directory to the world in etcd. With only one of the two, a node would lose the world.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use tickmesh_mesh::{ClusterMap, Founding, JoinError, Registry};
use tickmesh_replay::{Segment, private};

use super::store::node_directory;

const FILE: &str = "mesh-world";

fn text(origin_ms: u64) -> String {
    format!("tickmesh mesh 1, founded at {origin_ms}\n")
}

/// Whether `directory` is a mesh's.
pub(crate) fn is_shared(directory: &Path) -> bool {
    directory.join(FILE).exists()
}

pub(super) fn write(directory: &Path, origin_ms: u64) -> io::Result<()> {
    private::create_directory(directory)?;
    crate::server::recovery::log_new_world(directory);
    write_file(directory, origin_ms)
}

fn write_file(directory: &Path, origin_ms: u64) -> io::Result<()> {
    let mut file = File::create(directory.join(FILE))?;
    file.write_all(text(origin_ms).as_bytes())?;
    file.sync_all()?;
    private::sync_directory(directory)
}

/// Refuses a directory and a registry that do not hold the same world, or none if it `must_exist`.
pub(super) fn check(
    directory: &Path,
    registry: &mut dyn Registry,
    must_exist: bool,
) -> Result<(), JoinError> {
    // A founder writes to etcd first, so this must look at the directory first.
    let is_used = is_shared(directory) || Segment::list(directory).is_ok_and(|found| !found.is_empty());
    let path = directory.display();
    let problem = match Founding::read(registry)? {
        Founding::Done(origin_ms) => {
            // If the directory was deleted under a running mesh, the nodes have made their own directories again.
            let holds = |node| node_directory(directory, node).exists();
            if !is_shared(directory) && ClusterMap::stored_nodes(&registry.read()?).into_iter().any(holds) {
                write_file(directory, origin_ms)
                    .map_err(|error| JoinError::Refused(format!("cannot write in {path}: {error}")))?;
            }
            return check_origin(directory, origin_ms).map_err(JoinError::Refused);
        }
        Founding::None if is_used => format!(
            "{path} holds a world that etcd does not know: check --etcd and --mesh, or give an empty directory"
        ),
        Founding::None if must_exist => "--resume was given, and etcd holds no world".to_owned(),
        Founding::None | Founding::Begun => return Ok(()),
    };
    Err(JoinError::Refused(problem))
}

pub(super) fn check_origin(directory: &Path, origin_ms: u64) -> Result<(), String> {
    // NFS remembers that a file was missing, until its directory is opened again.
    _ = File::open(directory);
    let cause = match std::fs::read(directory.join(FILE)) {
        Ok(found) if found == text(origin_ms).as_bytes() => return Ok(()),
        Ok(_) => "it is another world's".to_owned(),
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            return Err(format!(
                "cannot read {FILE} in {}: every node must run under the same numeric user id",
                directory.display()
            ));
        }
        Err(error) => format!("{FILE}: {error}"),
    };
    Err(format!(
        "{} does not hold the world that etcd knows ({cause}): --state-dir must be the directory that all nodes share",
        directory.display()
    ))
}
