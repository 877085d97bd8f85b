//! What a mesh needs of etcd, and the same in memory for simulations.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::NodeId;

/// Why a request has no answer. It may have taken effect all the same.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RegistryError {
    /// It may work later.
    #[error("{0}")]
    Unreachable(String),
    /// It will not work with these settings.
    #[error("{0}")]
    Refused(String),
}

/// All that the registry holds, at one moment.
#[derive(Clone, Debug, Default)]
pub struct Listing {
    /// The cluster map, if there is one.
    pub cluster_map: Option<Vec<u8>>,
    /// When that last changed; zero if there is none.
    pub revision: u64,
    /// The report of each node whose lease holds.
    pub reports: BTreeMap<NodeId, Vec<u8>>,
}

/// A linearisable store with leases. Every method fails with a [`RegistryError`].
pub trait Registry {
    /// Starts a lease that lasts at least `duration` from each renewal.
    fn grant(&mut self, duration: Duration) -> Result<NodeId, RegistryError>;

    /// Returns whether the lease still holds.
    fn renew(&mut self, node: NodeId) -> Result<bool, RegistryError>;

    /// Ends the lease at once.
    fn revoke(&mut self, node: NodeId) -> Result<(), RegistryError>;

    /// Stores a node's report for as long as its lease holds.
    fn report(&mut self, node: NodeId, report: &[u8]) -> Result<(), RegistryError>;

    /// Reads everything.
    fn read(&mut self) -> Result<Listing, RegistryError>;

    /// Replaces the cluster map, if it is still at `revision` and `node` still has a report. Returns whether it did.
    fn amend(&mut self, node: NodeId, revision: u64, cluster_map: &[u8]) -> Result<bool, RegistryError>;
}

/// A registry in virtual time.
#[derive(Debug, Default)]
pub struct MemoryRegistry {
    /// Whether requests fail.
    pub is_unreachable: bool,
    now: Duration,
    listing: Listing,
    /// Each one's duration and end.
    leases: BTreeMap<NodeId, (Duration, Duration)>,
    granted: u64,
}

impl MemoryRegistry {
    /// Moves its time on, and ends the leases that have run out.
    pub fn set_time(&mut self, now: Duration) {
        self.now = now;
        self.leases.retain(|_, (_, end)| now < *end);
        self.listing.reports.retain(|node, _| self.leases.contains_key(node));
    }

    fn reach(&self) -> Result<(), RegistryError> {
        if self.is_unreachable {
            Err(RegistryError::Unreachable("the registry is out of reach".to_owned()))
        } else {
            Ok(())
        }
    }
}

impl Registry for MemoryRegistry {
    fn grant(&mut self, duration: Duration) -> Result<NodeId, RegistryError> {
        self.reach()?;
        self.granted += 1;
        // Nothing may depend on the order of ids.
        let node = NodeId(self.granted.wrapping_mul(0x9e37_79b9_7f4a_7c15));
        self.leases.insert(node, (duration, self.now + duration));
        Ok(node)
    }

    fn renew(&mut self, node: NodeId) -> Result<bool, RegistryError> {
        self.reach()?;
        Ok(self.leases.get_mut(&node).map(|(duration, end)| *end = self.now + *duration).is_some())
    }

    fn revoke(&mut self, node: NodeId) -> Result<(), RegistryError> {
        self.reach()?;
        self.leases.remove(&node);
        self.listing.reports.remove(&node);
        Ok(())
    }

    fn report(&mut self, node: NodeId, report: &[u8]) -> Result<(), RegistryError> {
        self.reach()?;
        if !self.leases.contains_key(&node) {
            return Err(RegistryError::Unreachable("the lease has run out".to_owned()));
        }
        self.listing.reports.insert(node, report.to_vec());
        Ok(())
    }

    fn read(&mut self) -> Result<Listing, RegistryError> {
        self.reach().map(|()| self.listing.clone())
    }

    fn amend(&mut self, node: NodeId, revision: u64, cluster_map: &[u8]) -> Result<bool, RegistryError> {
        self.reach()?;
        let succeeds = revision == self.listing.revision && self.listing.reports.contains_key(&node);
        if succeeds {
            (self.listing.cluster_map, self.listing.revision) = (Some(cluster_map.to_vec()), revision + 1);
        }
        Ok(succeeds)
    }
}
