//! What any server needs, whatever carries its packets: its addresses and its files.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpListener, UdpSocket};
use std::path::Path;

use super::account::{Account, READ, WRITE};
use super::{Finding, Host, Status};
use crate::server::keys;

/// For the addresses that the kernel must let the server bind, if there are any.
pub(super) fn listen(
    host: &Host,
    account: &Account,
    game: &[SocketAddr],
    admin: Option<SocketAddr>,
) -> Option<Finding> {
    let first_free = host.number("proc/sys/net/ipv4/ip_unprivileged_port_start").unwrap_or(1_024);
    let problem = |address: SocketAddr, bind: fn(SocketAddr) -> Option<io::Error>| {
        let fault = |status, detail: &str, remedy| {
            Some(Finding::fault("listen", status, format!("{address} {detail}"), remedy))
        };
        if (1..first_free).contains(&address.port().into())
            && let Some(lack) = account.lacks(&[(10, "CAP_NET_BIND_SERVICE")])
        {
            return fault(Status::Fail, &format!("is privileged, and {lack}"), "choose a port above 1023");
        }
        // Only the host that this runs on can be asked.
        match host.is_own().then(|| bind(address)).flatten()?.kind() {
            ErrorKind::AddrInUse => fault(
                Status::Warn,
                "is in use",
                "stop the program that has it before another starts: `ss -tulpn` names it",
            ),
            _ => fault(Status::Fail, "is not an address of this host", "choose one that `ip address` shows"),
        }
    };
    let problems = game.iter().filter_map(|&address| problem(address, |it| UdpSocket::bind(it).err()));
    let problems =
        problems.chain(admin.and_then(|address| problem(address, |it| TcpListener::bind(it).err())));
    let is_needed = !game.is_empty() || admin.is_some();
    let worst = problems.max_by_key(|finding| finding.status == Status::Fail);
    worst.or_else(|| is_needed.then(|| Finding::ok("listen", "the host can give the addresses")))
}

/// The paths that the settings name.
pub(super) struct Files<'a> {
    pub key: Option<&'a Path>,
    /// Others that the server only reads.
    pub inputs: Vec<&'a Path>,
    /// The server makes it if it is missing.
    pub admin_token: Option<&'a Path>,
    pub record: Option<&'a Path>,
    pub state_dir: Option<&'a Path>,
}

impl Files<'_> {
    pub fn examine(&self, account: &Account) -> Vec<Finding> {
        let exists = |path: &&Path| account.locate(path).exists();
        let (old_token, new_token) =
            (self.admin_token.filter(exists), self.admin_token.filter(|it| !exists(it)));
        let inputs = self.inputs.iter().copied().chain(old_token).map(|path| unreadable(account, path));
        let folders = self.record.iter().chain(&new_token).filter_map(|file| file.parent());
        let folders = folders.map(|folder| {
            // The server makes its state directory, and with it any folder above.
            let is_made =
                folder.as_os_str().is_empty() || self.state_dir.is_some_and(|it| it.starts_with(folder));
            (!is_made).then(|| unreadable(account, folder)).flatten().or_else(|| unwritable(account, folder))
        });
        let key = self.key.map(|path| unreadable(account, path).or_else(|| without_key(account, path)));
        let state_dir = self.state_dir.map(|path| unwritable(account, path));
        let mut findings: Vec<_> =
            key.into_iter().chain(inputs).chain(folders).chain(state_dir).flatten().collect();
        if findings.is_empty() {
            findings.push(Finding::ok(
                "files",
                format!("{} may use the files that the settings name", account.name()),
            ));
        }
        findings
    }
}

fn fail(detail: String, remedy: impl Into<String>) -> Option<Finding> {
    Some(Finding::fault("files", Status::Fail, detail, remedy))
}

fn unreadable(account: &Account, path: &Path) -> Option<Finding> {
    let (file, name, who) = (account.locate(path), path.display(), account.name());
    if account.is_hidden_from(path) {
        fail(format!("the sandbox of {who} hides {name}"), "move it under /etc/tickmesh or /var/lib/tickmesh")
    } else if file.try_exists().is_ok_and(|exists| !exists) {
        fail(format!("there is no {name}"), "put it there, or name another")
    } else if account.may(READ, &file) {
        None
    } else {
        let user = account.service_user().unwrap_or("$USER");
        fail(
            format!("{who} may not read {name}"),
            format!("sudo chown {user} {name}, and let it into each folder above"),
        )
    }
}

fn without_key(account: &Account, path: &Path) -> Option<Finding> {
    let failure = keys::read_keys(&account.locate(path)).err()?;
    fail(failure.to_string(), "name a file that `tickmesh keygen` has made, and run this with sudo")
}

/// For a folder, which need not exist yet.
fn unwritable(account: &Account, path: &Path) -> Option<Finding> {
    let (folder, name, who) = (account.locate(path), path.display(), account.name());
    let existing = folder.ancestors().find(|it| it.exists()).unwrap_or(Path::new("."));
    if !existing.is_dir() {
        fail(format!("{} is not a folder", existing.display()), "name another place")
    } else if account.is_read_only(path) {
        fail(
            format!("{who} sees {name} as read-only"),
            format!("add `ReadWritePaths={name}` by `sudo systemctl edit tickmesh`"),
        )
    } else if account.owns_at_start(path) || account.may(WRITE, existing) {
        None
    } else {
        let user = account.service_user().unwrap_or("$USER");
        fail(format!("{who} may not write in {name}"), format!("sudo chown {user} {}", existing.display()))
    }
}
