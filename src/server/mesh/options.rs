//! The flags that make a server a node of a mesh.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::value_parser;
use tickmesh_mesh::{NodeConfig, Registry};
use tickmesh_shard_workers::Access;

use crate::Failure;
use crate::cli::config::read_text;

const DEFAULT_NAME: &str = "world";
const DEFAULT_LEASE_S: u64 = 8;

#[derive(clap::Args, Clone, Debug)]
#[command(next_help_heading = "Mesh")]
pub(crate) struct MeshOptions {
    /// Share one world with the other nodes that use this etcd, as in http://10.0.0.5:2379. Give each of its members
    #[arg(long, value_name = "URL", value_delimiter = ',', value_parser = parse_url)]
    etcd: Vec<String>,
    /// The mesh's name, so that one etcd can hold several
    #[arg(long, value_name = "NAME", default_value = DEFAULT_NAME, value_parser = parse_name)]
    mesh: String,
    /// What logs and the live page call this node [default: its address]
    #[arg(long, value_name = "NAME", value_parser = parse_name)]
    node_name: Option<String>,
    /// The address that the other nodes see this one at, with no NAT between [default: the first --listen]
    #[arg(long, value_name = "HOST:PORT", value_parser = crate::cli::address::parse_one)]
    node_address: Option<SocketAddr>,
    /// How long a node plays on without etcd
    #[arg(long, value_name = "SECONDS", default_value_t = DEFAULT_LEASE_S, value_parser = value_parser!(u64).range(2..=20))]
    lease: u64,
    /// The key that nodes share among themselves [default: mesh.key in --state-dir, made on first use]
    #[arg(long, value_name = "FILE")]
    pub mesh_key_file: Option<PathBuf>,
    /// For https: the authority that signed etcd's certificate, as PEM [default: the public ones]
    #[arg(long, value_name = "FILE")]
    etcd_ca_file: Option<PathBuf>,
    /// This node's certificate for etcd, as PEM
    #[arg(long, value_name = "FILE")]
    etcd_cert_file: Option<PathBuf>,
    /// That certificate's key, as PEM
    #[arg(long, value_name = "FILE")]
    etcd_key_file: Option<PathBuf>,
    /// The user to log in to etcd as
    #[arg(long, value_name = "NAME")]
    etcd_user: Option<String>,
    /// A file with that user's password
    #[arg(long, value_name = "FILE")]
    etcd_password_file: Option<PathBuf>,
}

fn parse_url(text: &str) -> Result<String, &'static str> {
    let host = text.strip_prefix("http://").or_else(|| text.strip_prefix("https://"));
    let is_plain = host.is_some_and(|host| !host.is_empty() && !host.contains(['@', ' ']));
    is_plain.then(|| text.to_owned()).ok_or("expected http://HOST:PORT or https://HOST:PORT")
}

fn parse_name(text: &str) -> Result<String, &'static str> {
    let is_plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
    (is_plain && (1..=63).contains(&text.len()))
        .then(|| text.to_owned())
        .ok_or("expected 1 to 63 letters, digits, - _ or .")
}

impl MeshOptions {
    /// The file with the mesh's key. The first node makes the default one, in the directory that all share.
    pub fn key_file(&self, shared: &Path) -> Result<PathBuf, Failure> {
        let path = self.mesh_key_file.clone().unwrap_or_else(|| shared.join("mesh.key"));
        if self.mesh_key_file.is_some() || path.exists() {
            return Ok(path);
        }
        let unwritable = |error| failure!("cannot make {}: {error}", path.display());
        tickmesh_replay::private::create_directory(shared).map_err(unwritable)?;
        // Nodes that start together must all get the one whole file, so it is written under another name first.
        let draft =
            path.with_extension(format!("{:016x}", u64::from_le_bytes(crate::server::keys::entropy()?)));
        crate::server::keys::make_key(&draft)?;
        let linked = std::fs::hard_link(&draft, &path);
        _ = std::fs::remove_file(draft);
        linked.or_else(|error| if path.exists() { Ok(()) } else { Err(unwritable(error)) }).map(|()| path)
    }

    /// The files that a node must be able to read.
    pub fn files(&self) -> Vec<&Path> {
        let Self { mesh_key_file, etcd_ca_file, etcd_cert_file, etcd_key_file, etcd_password_file, .. } =
            self;
        let files = [mesh_key_file, etcd_ca_file, etcd_cert_file, etcd_key_file, etcd_password_file];
        files.into_iter().filter_map(Option::as_deref).collect()
    }

    /// Checks the flags, and returns the shared directory if this is a node of a mesh. It touches no file.
    pub fn check<'a>(&self, state_dir: Option<&'a Path>) -> Result<Option<&'a Path>, Failure> {
        let is_customised = (self.mesh.as_str(), self.lease) != (DEFAULT_NAME, DEFAULT_LEASE_S)
            || self.node_name.is_some()
            || self.mesh_key_file.is_some()
            || self.node_address.is_some();
        let problem = if self.etcd_cert_file.is_some() != self.etcd_key_file.is_some() {
            "--etcd-cert-file and --etcd-key-file go together"
        } else if self.etcd_user.is_some() != self.etcd_password_file.is_some() {
            "--etcd-user and --etcd-password-file go together"
        } else if self.etcd.is_empty() && is_customised {
            "--mesh, --mesh-key-file, --node-name, --node-address and --lease are for a node of a mesh: give --etcd too"
        } else if self.etcd.is_empty() {
            return Ok(None);
        } else if state_dir.is_none() {
            "--etcd needs --state-dir: a directory that all nodes share, to restore a dead one from"
        } else if (self.etcd_ca_file.is_some() || self.etcd_cert_file.is_some())
            && self.etcd.iter().any(|url| url.starts_with("http:"))
        {
            "certificates for etcd are given, so --etcd must start with https://"
        } else {
            return Ok(state_dir);
        };
        Err(Failure::usage(problem))
    }

    /// Where the other nodes reach this one.
    pub fn node_address(&self, listen: SocketAddr) -> Result<SocketAddr, Failure> {
        let address = self.node_address.unwrap_or(listen);
        if address.ip().is_unspecified() {
            return Err(usage!("the other nodes cannot reach {address}: give --node-address"));
        }
        Ok(address)
    }

    pub(super) fn config(&self, listen: SocketAddr, access: &Access) -> Result<NodeConfig, Failure> {
        let address = self.node_address(listen)?;
        let name = self.node_name.clone().unwrap_or_else(|| address.to_string());
        let public_address = access.addresses[0];
        // A wildcard adds the loopback addresses, which only a client on this host could use.
        let is_second = |it: &SocketAddr| {
            it.is_ipv4() != public_address.is_ipv4()
                && it.ip().is_loopback() == public_address.ip().is_loopback()
        };
        Ok(NodeConfig {
            name,
            address,
            public_address,
            second_public_address: access.addresses.iter().copied().find(is_second),
            lease: Duration::from_secs(self.lease),
        })
    }

    pub(super) fn registry(&self) -> Result<Box<dyn Registry + Send>, Failure> {
        let read = |path: &Option<PathBuf>| {
            let unreadable = |path: &Path, error| usage!("cannot read {}: {error}", path.display());
            path.as_deref().map(|path| read_text(path).map_err(|error| unreadable(path, error))).transpose()
        };
        let [authorities, certificate, key, password] =
            [&self.etcd_ca_file, &self.etcd_cert_file, &self.etcd_key_file, &self.etcd_password_file]
                .map(read);
        let password = password?.map(|text| text.trim_end_matches('\n').to_owned());
        let (authorities, identity, login) =
            (authorities?, certificate?.zip(key?), self.etcd_user.clone().zip(password));
        #[cfg(feature = "etcd")]
        {
            let config = tickmesh_mesh::EtcdConfig {
                endpoints: self.etcd.clone(),
                name: self.mesh.clone(),
                authorities,
                identity,
                login,
            };
            Ok(Box::new(tickmesh_mesh::Etcd::new(config).map_err(Failure::usage)?))
        }
        #[cfg(not(feature = "etcd"))]
        {
            drop((authorities, identity, login, &self.mesh));
            Err(Failure::usage("this program was built without etcd: turn on tickmesh's `etcd` feature"))
        }
    }
}
