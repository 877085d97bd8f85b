//! Claims off Linux, where no worker spins on a core and there is no DPDK device to share.

#[derive(Debug)]
pub(crate) struct Claim;

impl Claim {
    /// Grants every claim.
    pub fn new(_name: &str) -> Option<Self> {
        Some(Self)
    }
}
