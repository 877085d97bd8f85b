//! A stopped mesh's shared directory: damaged, deleted, and opened by another build or with other settings.

use std::fs;
use std::path::PathBuf;

use tickmesh::{SavedWorld, read_state};
use tickmesh_arena::Arena;
use tickmesh_mesh::{EtcdConfig, Registry};
use tickmesh_replay::Segment;

use crate::etcd::Etcd;
use crate::player::Player;
use crate::support::{Home, Process, count, until};
use crate::upgrade::{contents, crashed_with_other_types, saved_by_the_first_build};

struct Mesh {
    etcd: Etcd,
    home: Home,
}

impl Mesh {
    /// A mesh whose only node has one player, does what `meanwhile` does, and is stopped.
    fn stopped(flags: &str, meanwhile: impl FnOnce(&Home)) -> Self {
        let home = Home::new();
        let mesh = Self { etcd: Etcd::start(&home, "http", ""), home };
        let (mut node, address) = mesh.home.serve(&mesh.flags(flags));
        node.await_line("starting a new world in /");
        let _player = Player::join(&mesh.home, address, "--client-id 7");
        let is_founded = || String::from_utf8(mesh.cluster_map()).unwrap().contains("\"is_founded\":true");
        until("the avatar to be saved", || (mesh.saved().owners.len() == 1 && is_founded()).then_some(()));
        meanwhile(&mesh.home);
        node.stop().json(0);
        mesh
    }

    fn flags(&self, more: &str) -> String {
        format!("--etcd {} --lease 20 --workload field --players 100 --state-dir state {more}", self.etcd.url)
    }

    fn cluster_map(&self) -> Vec<u8> {
        let config =
            EtcdConfig { endpoints: vec![self.etcd.url.clone()], name: "world".into(), ..Default::default() };
        let mut registry = tickmesh_mesh::Etcd::new(config).unwrap();
        until("etcd to answer", || registry.read().ok()?.cluster_map)
    }

    fn directories(&self, prefix: &str) -> Vec<PathBuf> {
        let paths = fs::read_dir(self.home.path("state")).unwrap().map(|entry| entry.unwrap().path());
        paths.filter(|path| path.file_name().unwrap().to_str().unwrap().starts_with(prefix)).collect()
    }

    fn saved(&self) -> SavedWorld<Arena> {
        read_state(&self.directories("node-")[0]).unwrap().unwrap()
    }

    /// Starts a node, and returns once it has restored the stopped one and deleted its directory.
    fn restore(&self, flags: &str) -> Process {
        let stopped = self.directories("node-").remove(0);
        let (node, _) = self.home.serve(&self.flags(flags));
        until("the restore", || (!stopped.exists()).then_some(()));
        node
    }

    fn replace_node_state(&self, other: &Home) {
        let directory = self.directories("node-").remove(0);
        fs::remove_dir_all(&directory).unwrap();
        fs::rename(other.path("state"), directory).unwrap();
    }
}

#[test]
fn a_node_that_would_lose_a_stopped_nodes_values_or_rewrite_its_log_is_refused_and_changes_nothing() {
    let mesh = Mesh::stopped("", |_| {});
    let cases = [
        (saved_by_the_first_build(), "Entity.mana is gone"),
        (crashed_with_other_types(), "--discard-after 1,"),
    ];
    for (other, words) in cases {
        mesh.replace_node_state(&other);
        let before = (contents(&mesh.home.path("state")), mesh.cluster_map());
        mesh.home
            .run(&format!("serve --listen 127.0.0.1:0 --duration 1 {}", mesh.flags("")))
            .refuses(2, &[words]);
        assert_eq!((contents(&mesh.home.path("state")), mesh.cluster_map()), before);
    }
    assert_eq!(count(&mesh.restore("--discard-after 1").stop().json(0)["entities_restored"]), 1);
    assert_eq!(mesh.directories("before-").len(), 1);
}

#[test]
fn a_dead_nodes_damaged_log_is_copied_before_its_directory_is_deleted() {
    let mesh = Mesh::stopped("--checkpoint-every 100", |_| {});
    let [newest, log] = <[_; 2]>::try_from(Segment::list(&mesh.directories("node-")[0]).unwrap()).unwrap();
    // Without its last checkpoint, the directory is as a crash leaves it.
    fs::remove_file(newest.recording).and_then(|()| fs::remove_file(newest.sidecar)).unwrap();
    let mut damaged = fs::read(&log.recording).unwrap();
    *damaged.iter_mut().nth_back(40).unwrap() ^= 1;
    fs::write(&log.recording, &damaged).unwrap();
    mesh.restore("").stop().json(0);
    assert_eq!(mesh.saved().owners.len(), 1);
    let copy = Segment::list(&mesh.directories("before-00000002-node-")[0]).unwrap();
    assert_eq!(fs::read(&copy[0].recording).unwrap(), damaged);
}

#[test]
fn a_stopped_mesh_keeps_its_key_and_may_change_its_longest_rewind() {
    let mesh = Mesh::stopped("--max-rewind-ms 100", |_| {});
    let before = mesh.saved();
    let node = mesh.restore("--max-rewind-ms 300");
    mesh.home
        .run(&format!("serve --listen 127.0.0.1:0 --duration 1 {}", mesh.flags("--max-rewind-ms 100")))
        .refuses(2, &["its --max-rewind-ms is 300"]);
    node.stop().json(0);
    let after = mesh.saved();
    assert_eq!((after.genesis.max_rewind_ms, after.genesis.key.unwrap()), (300, before.genesis.key.unwrap()));
    assert_eq!(after.owners, before.owners);
}

#[test]
fn a_shared_directory_that_is_deleted_under_a_node_opens_again() {
    let mesh =
        Mesh::stopped("--checkpoint-every 100", |home| fs::remove_dir_all(home.path("state")).unwrap());
    mesh.restore("").stop().json(0);
    assert_eq!(mesh.saved().owners.len(), 1);
}
