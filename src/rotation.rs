//! The keys whose tokens a server takes, and reading them anew at SIGHUP.

use std::path::{Path, PathBuf};

use tickmesh_shard_workers::Keyring;
use tickmesh_wire::PrivateKey;

use crate::keys::{AccessOptions, read_keys};
use crate::{Failure, output};

pub(crate) struct Rotation {
    path: PathBuf,
    keys: Vec<PrivateKey>,
    /// What the nodes of a mesh seal their links with, and the tokens that they issue.
    pub own_key: PrivateKey,
    tie: Tie,
}

/// What a node's mesh needs of its keys.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Tie {
    None,
    /// The mesh uses a key of the key file, which must stay in it.
    Shared,
    /// The mesh has a key of its own.
    Separate,
}

impl Rotation {
    pub fn new(access: &AccessOptions, is_node: bool, mesh_key_file: Option<&Path>) -> Result<Self, Failure> {
        let keys = access.read_or_make_keys()?;
        let (own_key, tie) = match mesh_key_file {
            Some(path) => (read_keys(path)?.remove(0), Tie::Separate),
            None => (keys[0].clone(), if is_node { Tie::Shared } else { Tie::None }),
        };
        if tie == Tie::Separate && keys.contains(&own_key) {
            output::log(&format!(
                "warning: the mesh's key is also in {}. Its tokens will still be taken after it has left that file",
                access.path().display()
            ));
        }
        Ok(Self { path: access.path().to_owned(), keys, own_key, tie })
    }

    /// Puts the keys that were read at the start in force.
    pub fn begin(&self, keyring: &Keyring) {
        self.apply(self.keys.clone(), keyring);
    }

    /// Puts the file's keys in force. A file that will not do changes nothing.
    pub fn reload(&self, keyring: &Keyring) {
        match read_keys(&self.path).and_then(|keys| self.check(keys)) {
            Ok(keys) => {
                let count = if keys.len() == 1 { "the one key" } else { "both keys" };
                self.apply(keys, keyring);
                let besides = if self.tie == Tie::Separate { ", and of the mesh's key" } else { "" };
                output::log(&format!("now taking tokens of {count} in {}{besides}", self.path.display()));
            }
            Err(failure) => output::log(&format!("warning: the keys stay as they were: {failure}")),
        }
    }

    fn check(&self, keys: Vec<PrivateKey>) -> Result<Vec<PrivateKey>, Failure> {
        if self.tie == Tie::Shared && keys[0] != self.own_key {
            return Err(Failure::new(
                "the mesh itself uses the first key, which cannot change while it runs: to rotate that, start the nodes with --mesh-key-file",
            ));
        }
        Ok(keys)
    }

    fn apply(&self, mut keys: Vec<PrivateKey>, keyring: &Keyring) {
        keys.extend((self.tie == Tie::Separate).then(|| self.own_key.clone()));
        keyring.set(keys);
    }
}
