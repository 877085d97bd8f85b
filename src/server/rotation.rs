//! The keys whose tokens a server takes, and reading them anew at SIGHUP.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use tickmesh_shard_workers::Keyring;
use tickmesh_wire::PrivateKey;

use crate::Failure;
use crate::server::keys::{AccessOptions, read_keys};
use crate::server::runtime::lock;

pub(crate) struct Rotation {
    path: PathBuf,
    keys: Vec<PrivateKey>,
    /// What the nodes of a mesh seal their links with, and the tokens that they issue.
    pub own_key: PrivateKey,
    is_node: bool,
    /// The file's first key, with which the program issues tokens.
    pub issuing_key: Arc<Mutex<PrivateKey>>,
}

impl Rotation {
    /// A node of a mesh has a `mesh_key_file`.
    pub fn new(access: &AccessOptions, mesh_key_file: Option<PathBuf>) -> Result<Self, Failure> {
        let keys = access.read_or_make_keys()?;
        let mesh_key = mesh_key_file.map(|path| read_keys(&path)).transpose()?.map(|mut keys| keys.remove(0));
        let (own_key, is_node) = (mesh_key.clone().unwrap_or_else(|| keys[0].clone()), mesh_key.is_some());
        let issuing_key = Arc::new(Mutex::new(keys[0].clone()));
        let rotation = Self { path: access.path().to_owned(), keys, own_key, is_node, issuing_key };
        rotation.check(rotation.keys.clone()).map(|_| rotation)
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
                log!("now taking tokens of {count} in {}", self.path.display());
            }
            Err(failure) => log!("warning: the keys stay as they were: {failure}"),
        }
    }

    fn check(&self, keys: Vec<PrivateKey>) -> Result<Vec<PrivateKey>, Failure> {
        if self.is_node && keys.contains(&self.own_key) {
            return Err(usage!(
                "the mesh's key is also in {}, and the backend must not have it: give --mesh-key-file a key of its own, or leave it out",
                self.path.display()
            ));
        }
        Ok(keys)
    }

    fn apply(&self, mut keys: Vec<PrivateKey>, keyring: &Keyring) {
        lock(&self.issuing_key).clone_from(&keys[0]);
        // A node tells the tokens that nodes issue by their key, which is the first.
        keys.splice(..0, self.is_node.then(|| self.own_key.clone()));
        keyring.set(keys);
    }
}
