//! Reading what the kernel publishes. A file that cannot be read is one that is not there.

use std::fs;
use std::path::{Path, PathBuf};

use tickmesh_pmd::cpu;

pub(crate) struct Host(PathBuf);

impl Host {
    /// No other system publishes these files.
    pub const IS_LINUX: bool = cfg!(target_os = "linux");

    pub fn at(root: &Path) -> Self {
        Self(root.to_owned())
    }

    /// The host that this process runs on.
    pub fn own() -> Self {
        Self::at(Path::new("/"))
    }

    pub fn is_own(&self) -> bool {
        self.0 == Path::new("/")
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.0.join(path.trim_start_matches('/'))
    }

    pub fn text(&self, path: &str) -> Option<String> {
        Self::IS_LINUX.then(|| fs::read_to_string(self.path(path)))?.ok().map(|text| text.trim().to_owned())
    }

    pub fn number(&self, path: &str) -> Option<usize> {
        let text = self.text(path)?;
        text.strip_prefix("0x").map_or_else(|| text.parse(), |digits| usize::from_str_radix(digits, 16)).ok()
    }

    /// The rest of the line that starts with `label`.
    pub fn field(&self, path: &str, label: &str) -> Option<String> {
        self.text(path)?.lines().find_map(|line| Some(line.strip_prefix(label)?.trim().to_owned()))
    }

    /// The first word after `label`, if it is a number.
    pub fn number_after(&self, path: &str, label: &str) -> Option<u64> {
        self.field(path, label)?.split_whitespace().next()?.parse().ok()
    }

    /// The cores in a file of the form `0-3,8`.
    pub fn cores(&self, path: &str) -> Vec<usize> {
        cpu::parse_list(&self.text(path).unwrap_or_default())
    }

    /// The names in a folder, in order.
    pub fn list(&self, path: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(path)).into_iter().flatten().flatten();
        let mut names: Vec<_> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
        names.sort();
        names
    }

    /// The last part of a symbolic link's target.
    pub fn link(&self, path: &str) -> Option<String> {
        Some(fs::read_link(self.path(path)).ok()?.file_name()?.to_str()?.to_owned())
    }

    /// The lowest value that `read` finds in `file` of this process's cgroup and its ancestors.
    pub fn cgroup_limit<T: Ord>(&self, file: &str, read: impl Fn(&str) -> Option<T>) -> Option<T> {
        let own = self.field("proc/self/cgroup", "0::/")?;
        let limit = |group: &Path| read(&self.text(&format!("sys/fs/cgroup/{}/{file}", group.display()))?);
        Path::new(&own).ancestors().filter_map(limit).min()
    }

    /// How many cores this process may keep busy before its cgroup is throttled.
    pub fn cpu_quota(&self) -> Option<usize> {
        self.cgroup_limit("cpu.max", |text| {
            let (quota, period) = text.split_once(' ')?;
            quota.parse::<usize>().ok()?.checked_div(period.parse().ok()?)
        })
    }

    /// Sorts `cores` so that the best for a worker come last: the isolated ones, then those on the NIC's `node`, then
    /// the fast ones of a hybrid CPU.
    pub fn rank_cores(&self, cores: &mut [usize], node: Option<usize>) {
        let isolated = self.cores("sys/devices/system/cpu/isolated");
        let near = node.map(|node| self.cores(&format!("sys/devices/system/node/node{node}/cpulist")));
        let (near, slow) = (near.unwrap_or_default(), self.cores("sys/devices/cpu_atom/cpus"));
        cores.sort_by_key(|core| (isolated.contains(core), near.contains(core), !slow.contains(core)));
    }

    /// The UDP datagrams that the kernel has dropped on their way out of this network namespace.
    pub fn udp_send_drops(&self) -> u64 {
        let text = self.text("proc/self/net/snmp").unwrap_or_default();
        let mut rows = text.lines().filter(|line| line.starts_with("Udp:")).map(str::split_whitespace);
        let ipv4 = rows.next().zip(rows.next()).and_then(|(names, counts)| {
            names.zip(counts).find(|&(name, _)| name == "SndbufErrors")?.1.parse().ok()
        });
        ipv4.into_iter().chain(self.number_after("proc/self/net/snmp6", "Udp6SndbufErrors")).sum()
    }

    pub fn has_capability(&self, bit: u32) -> bool {
        let set =
            self.field("proc/self/status", "CapEff:").and_then(|set| u64::from_str_radix(&set, 16).ok());
        set.is_some_and(|set| set >> bit & 1 == 1)
    }
}
