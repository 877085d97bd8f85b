//! What any server needs, whatever carries its packets: its addresses and its files.

use std::io::ErrorKind;
use std::net::{SocketAddr, UdpSocket};
use std::path::Path;

use super::account::{Account, READ, WRITE};
use super::{Finding, Host, Status};
use crate::server::keys;

/// For addresses that the kernel must let the server bind.
pub(super) fn listen(host: &Host, account: &Account, addresses: &[SocketAddr]) -> Finding {
    let first_free = host.number("proc/sys/net/ipv4/ip_unprivileged_port_start").unwrap_or(1_024);
    let problem = |address: &SocketAddr| {
        let fault = |status, detail: String, remedy| Some(Finding::fault("listen", status, detail, remedy));
        if (1..first_free).contains(&address.port().into())
            && let Some(lack) = account.lacks(&[(10, "CAP_NET_BIND_SERVICE")])
        {
            return fault(
                Status::Fail,
                format!("{address} is privileged, and {lack}"),
                "choose a port above 1023",
            );
        }
        // Only the host that this runs on can be asked.
        match host.is_own().then(|| UdpSocket::bind(address).err()).flatten()?.kind() {
            ErrorKind::AddrInUse => fault(
                Status::Warn,
                format!("{address} is in use"),
                "stop the program that has it before another starts: `ss -ulpn` names it",
            ),
            _ => fault(
                Status::Fail,
                format!("{address} is not an address of this host"),
                "choose one that `ip address` shows",
            ),
        }
    };
    addresses
        .iter()
        .find_map(problem)
        .unwrap_or_else(|| Finding::ok("listen", "the host can give the address"))
}

/// Fails unless the account can read a key in `key_file` and all the `inputs`, and write the `outputs`.
pub(super) fn files(
    account: &Account,
    key_file: Option<&Path>,
    inputs: &[&Path],
    outputs: &[&Path],
) -> Vec<Finding> {
    let fail = |detail: String, remedy: String| Some(Finding::fault("files", Status::Fail, detail, remedy));
    let (who, user) = (account.name(), account.service_user().unwrap_or("$USER"));
    let unreadable = |path: &Path| {
        let (file, name) = (account.locate(path), path.display());
        if file.try_exists().is_ok_and(|exists| !exists) {
            fail(format!("there is no {name}"), "put the file there, or name another".to_owned())
        } else if !account.may(READ, &file) {
            fail(
                format!("{who} may not read {name}"),
                format!("sudo chown {user} {name}, and let it into each folder above"),
            )
        } else {
            let failure = (key_file == Some(path)).then(|| keys::read_keys(&file).err()).flatten()?;
            fail(
                failure.to_string(),
                "name a file that `tickmesh keygen` has made, and run this with sudo".to_owned(),
            )
        }
    };
    let unwritable = |path: &Path| {
        let (file, name) = (account.locate(path), path.display());
        let existing = file.ancestors().find(|it| it.exists()).unwrap_or(Path::new("."));
        if account.is_sandboxed_from(path) {
            fail(
                format!("{who} sees {name} as read-only"),
                format!("add `ReadWritePaths={name}` by `sudo systemctl edit tickmesh`"),
            )
        } else if account.may(WRITE, existing) {
            None
        } else {
            fail(format!("{who} may not write {name}"), format!("sudo chown {user} {}", existing.display()))
        }
    };
    let faults = key_file.iter().chain(inputs).filter_map(|path| unreadable(path));
    let mut findings: Vec<_> = faults.chain(outputs.iter().filter_map(|path| unwritable(path))).collect();
    if findings.is_empty() {
        findings.push(Finding::ok("files", format!("{who} may use the files that the settings name")));
    }
    findings
}
