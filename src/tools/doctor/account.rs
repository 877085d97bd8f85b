//! Whom `doctor` judges for: the packaged service if it is given that service's settings, or else its own process.

use std::fs;
use std::path::{Path, PathBuf};

use super::Host;
use crate::server::system;

const SETTINGS: &str = "etc/tickmesh/tickmesh.toml";
const UNITS: [&str; 2] = ["etc/systemd/system/tickmesh.service", "usr/lib/systemd/system/tickmesh.service"];
const DROP_INS: &str = "etc/systemd/system/tickmesh.service.d";
const HOME: &str = "/var/lib/tickmesh";

/// Bits of a file's mode.
pub(super) const READ: u32 = 4;
pub(super) const WRITE: u32 = 2;
const SEARCH: u32 = 1;

/// A capability's bit, and its name.
pub(super) type Capability = (u32, &'static str);
const DAC_OVERRIDE: Capability = (1, "CAP_DAC_OVERRIDE");

pub(super) struct Account<'a> {
    host: &'a Host,
    /// The text of the service's unit and its drop-ins.
    unit: Option<String>,
}

impl<'a> Account<'a> {
    pub fn new(host: &'a Host, config: Option<&Path>) -> Self {
        let is_services = config
            .and_then(|config| config.canonicalize().ok())
            .is_some_and(|config| host.path(SETTINGS).canonicalize().is_ok_and(|own| own == config));
        let unit = UNITS.iter().filter(|_| is_services).find_map(|path| host.text(path)).map(|unit| {
            let drop_ins = host.list(DROP_INS).into_iter().filter(|name| name.ends_with(".conf"));
            let drop_ins = drop_ins.filter_map(|name| host.text(&format!("{DROP_INS}/{name}")));
            drop_ins.fold(unit, |unit, more| format!("{unit}\n{more}"))
        });
        Self { host, unit }
    }

    /// The words of one of the unit's lists. As in systemd, an empty value starts the list anew.
    fn setting(&self, key: &str) -> Vec<&str> {
        let lines = self.unit.iter().flat_map(|unit| unit.lines()).filter_map(|line| line.split_once('='));
        let values: Vec<_> =
            lines.filter(|(name, _)| name.trim() == key).map(|(_, value)| value.trim()).collect();
        let since_reset = values.rsplit(|value| value.is_empty()).next().unwrap_or_default();
        since_reset.iter().flat_map(|value| value.split_whitespace()).collect()
    }

    /// The service's user, unless the account is this process's.
    pub fn service_user(&self) -> Option<&str> {
        self.unit.as_ref().map(|_| self.setting("User").pop().unwrap_or("root"))
    }

    pub fn name(&self) -> &'static str {
        if self.unit.is_some() { "the service" } else { "this process" }
    }

    pub fn has(&self, (bit, name): Capability) -> bool {
        match self.service_user() {
            Some("root") => self.setting("CapabilityBoundingSet").contains(&name),
            Some(_) => self.setting("AmbientCapabilities").contains(&name),
            None => self.host.has_capability(bit),
        }
    }

    /// The sentence that says which of `capabilities` it lacks, if it does.
    pub fn lacks(&self, capabilities: &[Capability]) -> Option<String> {
        let names: Vec<_> = capabilities.iter().filter(|&&it| !self.has(it)).map(|it| it.1).collect();
        (!names.is_empty()).then(|| format!("{} lacks {}", self.name(), names.join(", ")))
    }

    /// How to run with the capabilities of the package's drop-in `name`.
    pub fn remedy(&self, name: &str) -> String {
        let file = format!("/usr/share/tickmesh/{name}.conf");
        match self.unit {
            Some(_) => {
                format!("sudo install -D -m 644 -t /{DROP_INS} {file} && sudo systemctl daemon-reload")
            }
            None => format!("run as root, or as tickmesh.service with the drop-in {file}"),
        }
    }

    /// The limit on locked memory, if there is one.
    pub fn locked_memory_mb(&self) -> Option<u64> {
        let bytes = match self.unit {
            Some(_) => self.setting("LimitMEMLOCK").pop().unwrap_or("8388608").parse().ok(),
            None => self.host.number_after("proc/self/limits", "Max locked memory"),
        };
        bytes.map(|bytes| bytes >> 20).filter(|_| !self.has((14, "CAP_IPC_LOCK")))
    }

    /// Where the server would find `path`.
    pub fn locate(&self, path: &Path) -> PathBuf {
        let path = if self.unit.is_some() { Path::new(HOME).join(path) } else { path.to_owned() };
        path.strip_prefix("/").map_or(path.clone(), |inner| self.host.path("").join(inner))
    }

    /// Whether `path` is in a folder that systemd gives to the service as it starts.
    pub fn owns_at_start(&self, path: &Path) -> bool {
        let owned = |name: &&str| Path::new(HOME).join(path).starts_with(Path::new("/var/lib").join(name));
        self.setting("StateDirectory").iter().any(owned)
    }

    /// Whether the service's sandbox makes `path` read-only.
    pub fn is_read_only(&self, path: &Path) -> bool {
        let is_open = |open: &&str| path.starts_with(open.trim_start_matches('-'));
        self.setting("ProtectSystem").pop() == Some("strict")
            && !self.owns_at_start(path)
            && !self.setting("ReadWritePaths").iter().any(is_open)
    }

    /// Whether the sandbox shows an empty folder in place of the one that has `path`.
    pub fn is_hidden_from(&self, path: &Path) -> bool {
        let hides = |key, folders: &[&str]| {
            self.setting(key).pop() == Some("yes") && folders.iter().any(|folder| path.starts_with(folder))
        };
        hides("ProtectHome", &["/home", "/root", "/run/user"]) || hides("PrivateTmp", &["/tmp", "/var/tmp"])
    }

    /// Whether the sandbox allows sockets of the address `family`.
    pub fn may_open(&self, family: &str) -> bool {
        let allowed = self.setting("RestrictAddressFamilies");
        allowed.is_empty() || allowed.contains(&family)
    }

    /// How many cores it may keep busy before it is throttled.
    pub fn cpu_quota(&self) -> Option<usize> {
        match self.unit {
            Some(_) => Some(self.setting("CPUQuota").pop()?.strip_suffix('%')?.parse::<usize>().ok()? / 100),
            None => self.host.cpu_quota(),
        }
    }

    /// Whether the modes of `file` and its folders give it the `wanted` bits. What cannot be seen counts as allowed.
    pub fn may(&self, wanted: u32, file: &Path) -> bool {
        let Some((user, groups)) = self.ids().filter(|_| !self.has(DAC_OVERRIDE)) else { return true };
        let allows = |path: &Path, wanted: u32| {
            let Some((owner, group, mode)) = fs::metadata(path).ok().and_then(|it| system::ownership(&it))
            else {
                return true;
            };
            let shift = if owner == user { 6 } else { 3 * u32::from(groups.contains(&group)) };
            (mode >> shift) & wanted == wanted
        };
        let root = self.host.path("");
        let mut folders = file.ancestors().skip(1).take_while(|&folder| folder != root);
        allows(file, wanted) && folders.all(|folder| allows(folder, SEARCH))
    }

    /// Its user's id, and those of its groups.
    fn ids(&self) -> Option<(u32, Vec<u32>)> {
        let Some(user) = self.service_user() else {
            let field = |label| self.host.field("proc/self/status", label).unwrap_or_default();
            let groups = format!("{} {}", field("Gid:"), field("Groups:"));
            let user = self.host.number_after("proc/self/status", "Uid:")?.try_into().ok()?;
            return Some((user, groups.split_whitespace().filter_map(|id| id.parse().ok()).collect()));
        };
        let entry = self.host.field("etc/passwd", &format!("{user}:"))?;
        let mut ids = entry.split(':').skip(1).map_while(|id| id.parse().ok());
        let (id, first_group, all) =
            (ids.next()?, ids.next()?, self.host.text("etc/group").unwrap_or_default());
        let of_member = |line: &str| {
            let [name, _, id, members] = line.split(':').collect::<Vec<_>>()[..] else { return None };
            let is_given =
                ["Group", "SupplementaryGroups"].iter().any(|key| self.setting(key).contains(&name));
            id.parse().ok().filter(|_| is_given || members.split(',').any(|member| member == user))
        };
        Some((id, all.lines().filter_map(of_member).chain([first_group]).collect()))
    }
}
