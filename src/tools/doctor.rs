//! `doctor`: what this host lacks for the server that the flags describe, and the command that mends it.
//!
//! It only reads. What the named device needs is a failure; what would merely make it better is a warning.

mod account;
mod cores;
mod drivers;
mod memory;
mod nic;
mod server;

use std::path::PathBuf;

use account::Account;
use nic::Nic;
use serde_json::json;

use crate::Failure;
use crate::admin::AdminOptions;
use crate::cli::output;
use crate::server::device::{DeviceOptions, Io};
use crate::server::host::Host;
use crate::server::listen::ListenOptions;
use crate::server::mesh::MeshOptions;

#[derive(clap::Args, Debug)]
pub(crate) struct DoctorArgs {
    /// The server's config file. With /etc/tickmesh/tickmesh.toml, the host is judged for the packaged service
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// As for `serve`
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..))]
    workers: u16,
    /// As for `serve`
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    cores: Vec<usize>,
    /// As for `serve`
    #[arg(long, value_name = "FILE")]
    key_file: Option<PathBuf>,
    /// As for `serve`
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// As for `serve`
    #[arg(long, value_name = "FILE")]
    record: Option<PathBuf>,
    #[command(flatten)]
    listen: ListenOptions,
    /// Read sys, proc, dev and DPDK's drivers under this folder, such as a copy of another host's
    #[arg(long, value_name = "DIR", default_value = "/")]
    root: PathBuf,
    /// Print one line of JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    device: DeviceOptions,
    #[command(flatten)]
    admin: AdminOptions,
    #[command(flatten)]
    mesh: MeshOptions,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Status {
    Ok,
    Warn,
    Fail,
}

impl Status {
    /// A failure if what is missing is `needed`, and otherwise a warning.
    fn lacking(needed: bool) -> Self {
        if needed { Self::Fail } else { Self::Warn }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Warn => "warn",
            Self::Fail => "fail",
        }
    }
}

struct Finding {
    check: &'static str,
    status: Status,
    detail: String,
    remedy: Option<String>,
}

impl Finding {
    fn ok(check: &'static str, detail: impl Into<String>) -> Self {
        Self { check, status: Status::Ok, detail: detail.into(), remedy: None }
    }

    fn fault(
        check: &'static str,
        status: Status,
        detail: impl Into<String>,
        remedy: impl Into<String>,
    ) -> Self {
        Self { check, status, detail: detail.into(), remedy: Some(remedy.into()) }
    }
}

impl DoctorArgs {
    pub fn run(self) -> Result<(), Failure> {
        if !Host::IS_LINUX {
            return Err(usage!("`doctor` judges a Linux host, and runs only on Linux"));
        }
        let host = Host::at(&self.root);
        if !host.path("sys/devices").is_dir() {
            return Err(usage!(
                "{} has no sys/devices: mount sysfs, or name another --root",
                self.root.display()
            ));
        }
        let findings = self.examine(&host)?;
        let failures = findings.iter().filter(|finding| finding.status == Status::Fail).count();
        if self.json {
            let object = |Finding { check, status, detail, remedy }: &Finding| json!({"check": check, "status": status.name(), "detail": detail, "remedy": remedy});
            let findings: Vec<_> = findings.iter().map(object).collect();
            output::print_json(&json!({"ok": failures == 0, "findings": findings}));
        } else {
            for Finding { check, status, detail, remedy } in &findings {
                output::print(&format!("{:<5} {check:<10} {detail}", status.name()));
                if let Some(remedy) = remedy {
                    output::print(&format!("{:16} -> {remedy}", ""));
                }
            }
        }
        match failures {
            0 => Ok(()),
            _ => Err(failure!("{failures} of {} checks failed", findings.len())),
        }
    }

    /// Fails on settings that `serve` would refuse on any host.
    fn examine(&self, host: &Host) -> Result<Vec<Finding>, Failure> {
        let (device, account) = (&self.device, &Account::new(host, self.config.as_deref()));
        // A build without DPDK is a finding, and not wrong usage.
        let io = if device.names_device() { Io::Dpdk } else { device.io()? };
        let listen = self.listen.resolve(io)?;
        let is_node = self.mesh.check(self.state_dir.as_deref())?.is_some();
        if is_node {
            self.mesh.node_address(listen.addresses[0])?;
        }
        let named = device.pci.as_deref().map(|spec| Nic::named(host, spec));
        let nic = named.as_ref().and_then(|nic| nic.as_ref().ok());
        let mut findings = drivers::examine(host, device, nic);
        findings.extend(memory::examine(host, account, device, self.workers.into(), nic));
        findings.extend(nic::examine(host, account, device, named.as_ref()));
        findings.extend(cores::examine(host, account, self.workers.into(), &self.cores, device));
        if device.xdp.is_some() && (is_node || !listen.gateways.is_empty()) && !account.may_open("AF_PACKET")
        {
            let detail = "the service may not open the packet socket that hears its neighbours";
            findings.push(Finding::fault("xdp", Status::Fail, detail, account.remedy("xdp")));
        }
        let of_kernel = if io == Io::Socket || device.xdp.is_some() { &listen.addresses[..] } else { &[] };
        findings.extend(server::listen(
            host,
            account,
            of_kernel,
            self.admin.admin.as_ref().map(|it| it.first()),
        ));
        let files = server::Files {
            key: self.key_file.as_deref(),
            inputs: self.mesh.files(),
            admin_token: self.admin.admin_token_file.as_deref().filter(|_| self.admin.admin.is_some()),
            record: self.record.as_deref(),
            state_dir: self.state_dir.as_deref(),
        };
        findings.extend(files.examine(account));
        Ok(findings)
    }
}
