//! Driver profiles: how the drivers of common NICs behave, as data for `profile.c`.
//!
//! Each row is read from the driver's source in DPDK 22.11, under `drivers/net/`. Where the firmware decides a limit,
//! the row has a usual one.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

#[derive(Clone, Copy, Debug)]
pub struct Profile {
    pub driver: &'static str,
    /// The pairs of queues that it reports, those that it accepts, and those that its RSS reaches.
    claimed_queues: usize,
    queues: usize,
    rss_queues: usize,
    /// The most in a queue.
    pub descriptors: usize,
    key_bytes: usize,
    /// Zero without RSS.
    pub table_size: usize,
    /// Whether it offers to fill in both the IPv4 and the UDP checksum.
    checksums: bool,
    /// Whether `tx_prepare` refuses that for IPv6.
    refuses_ipv6: bool,
    /// The sends after which an mbuf is freed. With zero, only when its descriptor is used again.
    freed_after: usize,
    mtu: usize,
    /// Whether a tagged frame arrives only on a VLAN that was asked for.
    filters_vlans: bool,
    /// Whether a fault is reported from an `rte_timer`, and not from an interrupt.
    has_watchdog: bool,
    /// The flow rules that it has room for, for IPv4 and for IPv6.
    pub rules: [usize; 2],
}

/// i40e/i40e_ethdev.c (`i40e_dev_info_get`), and i40e_rxtx.c (`i40e_xmit_pkts`).
pub const I40E: Profile = Profile {
    driver: "net_i40e",
    claimed_queues: 64,
    queues: 64,
    rss_queues: 64,
    descriptors: 4_096,
    key_bytes: 52,
    table_size: 512,
    checksums: true,
    refuses_ipv6: false,
    freed_after: 0,
    mtu: 9_000,
    filters_vlans: false,
    has_watchdog: false,
    rules: [8_192; 2],
};
/// iavf/iavf_ethdev.c (`iavf_dev_info_get`, `iavf_dev_configure`), on a function without large queue counts.
pub const IAVF: Profile = Profile {
    driver: "net_iavf",
    claimed_queues: 256,
    queues: 16,
    table_size: 64,
    filters_vlans: true,
    ..I40E
};
/// ena/ena_ethdev.c (`ena_infos_get`, `eth_ena_prep_pkts`, `ena_timer_wd_callback`).
pub const ENA: Profile = Profile {
    driver: "net_ena",
    claimed_queues: 32,
    descriptors: 1_024,
    key_bytes: 40,
    table_size: 128,
    refuses_ipv6: true,
    freed_after: 128,
    has_watchdog: true,
    rules: [0; 2],
    ..I40E
};
/// gve/gve_ethdev.c (`gve_dev_info_get`), on a network with Google's default MTU.
pub const GVE: Profile = Profile {
    driver: "net_gve",
    claimed_queues: 16,
    descriptors: 512,
    key_bytes: 0,
    table_size: 0,
    freed_after: 256,
    mtu: 1_460,
    rules: [0; 2],
    ..I40E
};

pub const PROFILES: [Profile; 9] = [
    // ixgbe/ixgbe_ethdev.c (`ixgbe_dev_info_get`), for an 82599. Its 5-tuple filters are in ixgbe_flow.c.
    Profile { driver: "net_ixgbe", rss_queues: 16, key_bytes: 40, table_size: 128, rules: [128, 0], ..I40E },
    I40E,
    // ice/ice_ethdev.c (`ice_dev_info_get`).
    Profile { driver: "net_ice", claimed_queues: 256, queues: 256, ..I40E },
    IAVF,
    // mlx5/mlx5_ethdev.c (`mlx5_dev_infos_get`), and MLX5_TX_COMP_THRESH in mlx5_defs.h.
    Profile {
        driver: "mlx5_pci",
        claimed_queues: 1_024,
        queues: 1_024,
        key_bytes: 40,
        freed_after: 32,
        ..I40E
    },
    // bnxt/bnxt_ethdev.c (`bnxt_dev_info_get_op`).
    Profile { driver: "net_bnxt", key_bytes: 40, freed_after: 32, ..I40E },
    ENA,
    GVE,
    // virtio/virtio_ethdev.c (`virtio_dev_info_get`), which offers no IPv4 header checksum.
    Profile {
        driver: "net_virtio",
        claimed_queues: 8,
        descriptors: 256,
        key_bytes: 40,
        table_size: 128,
        checksums: false,
        rules: [0; 2],
        freed_after: 32,
        ..I40E
    },
];

impl Profile {
    /// The pairs of queues that so many `workers` can make use of.
    pub fn usable_queues(&self, workers: usize) -> usize {
        workers.min(self.claimed_queues).min(self.queues).min(self.rss_queues)
    }

    pub fn fills_checksums(&self, is_ipv6: bool) -> bool {
        self.checksums && !(is_ipv6 && self.refuses_ipv6)
    }

    /// The variables under which a process's first device behaves so.
    pub fn environment(&self) -> Vec<(&'static str, PathBuf)> {
        let numbers = [
            ("PROFILE_CLAIMED_QUEUES", self.claimed_queues),
            ("PROFILE_QUEUES", self.queues),
            ("PROFILE_RSS_QUEUES", self.rss_queues),
            ("PROFILE_DESCRIPTORS", self.descriptors),
            ("PROFILE_KEY_BYTES", self.key_bytes),
            ("PROFILE_TABLE_SIZE", self.table_size),
            ("PROFILE_CHECKSUMS", self.checksums.into()),
            ("PROFILE_REFUSES_IPV6", self.refuses_ipv6.into()),
            ("PROFILE_FREED_AFTER", self.freed_after),
            ("PROFILE_MTU", self.mtu),
            ("PROFILE_FILTERS_VLANS", self.filters_vlans.into()),
            ("PROFILE_HAS_WATCHDOG", self.has_watchdog.into()),
            ("PROFILE_RULES", self.rules[0]),
            ("PROFILE_IPV6_RULES", self.rules[1]),
        ];
        let numbers = numbers.map(|(name, number)| (name, number.to_string().into()));
        [("LD_PRELOAD", library()), ("PROFILE_DRIVER", self.driver.into())]
            .into_iter()
            .chain(numbers)
            .collect()
    }
}

/// Compiles `profile.c`, once for each version of it and of DPDK.
fn library() -> PathBuf {
    let (folder, mut hasher) = (Path::new(env!("CARGO_TARGET_TMPDIR")), DefaultHasher::new());
    (include_str!("profile.c"), tickmesh_pmd::dpdk::version()).hash(&mut hasher);
    let library = folder.join(format!("profile-{:x}.so", hasher.finish()));
    if !library.exists() {
        let draft = tempfile::NamedTempFile::new_in(folder).unwrap().into_temp_path();
        let script = "cc -shared -fPIC -O2 -D_GNU_SOURCE -DALLOW_EXPERIMENTAL_API -Wall -Wextra -Werror \"$0\" -o \"$1\" \
                      $(pkg-config --cflags --libs libdpdk)";
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/nics/profile.c");
        assert!(Command::new("sh").args(["-c", script, source]).arg(&draft).status().unwrap().success());
        draft.persist(&library).unwrap();
    }
    library
}
