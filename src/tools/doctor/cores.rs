//! The workers' cores: enough of them, near the NIC, and left alone by the kernel.

use tickmesh_pmd::cpu;

use super::{Account, Finding, Host, Status};
use crate::server::device::DeviceOptions;

const CPU: &str = "sys/devices/system/cpu";

pub(super) fn examine(
    host: &Host,
    account: &Account,
    workers: usize,
    chosen: &[usize],
    device: &DeviceOptions,
) -> Vec<Finding> {
    let (on_sockets, node) = (!device.names_device(), device.numa_node(host));
    let allowed = cpu::parse_list(&host.field("proc/self/status", "Cpus_allowed_list:").unwrap_or_default());
    let online = host.cores(&format!("{CPU}/online"));
    let mut allowed: Vec<_> = allowed.into_iter().filter(|core| online.contains(core)).collect();
    let isolated = host.cores(&format!("{CPU}/isolated"));
    if !isolated.iter().any(|core| allowed.contains(core)) {
        allowed.extend(&isolated);
    }
    host.rank_cores(&mut allowed, node);
    let cores = if chosen.is_empty() { last(&allowed, workers) } else { chosen };
    let mut findings = vec![placement(host, workers, cores, &allowed)];
    if on_sockets && chosen.is_empty() && findings[0].status == Status::Ok {
        findings[0] = Finding::ok("cores", "enough for the workers, which are not pinned, and one to spare");
    }
    findings.extend(node.map(|node| numa(host, cores, node)));
    findings.extend(account.cpu_quota().filter(|&quota| quota <= workers).map(|quota| {
        let detail =
            format!("the cgroup's CPU quota is under {} cores, so busy workers will be throttled", quota + 1);
        Finding::fault(
            "quota",
            Status::Warn,
            detail,
            format!("allow {} CPUs, or remove the limit", workers + 1),
        )
    }));
    if !on_sockets {
        findings.push(isolation(cores, &isolated));
        findings.extend(governor(host, cores));
    }
    findings
}

/// As `--cores` and the kernel's command line take them.
fn spell_cores(cores: &[usize]) -> String {
    cores.iter().map(usize::to_string).collect::<Vec<_>>().join(",")
}

fn last(cores: &[usize], count: usize) -> &[usize] {
    &cores[cores.len().saturating_sub(count)..]
}

fn placement(host: &Host, workers: usize, cores: &[usize], allowed: &[usize]) -> Finding {
    let (list, fault) =
        (spell_cores(cores), |status, detail, remedy| Finding::fault("cores", status, detail, remedy));
    if let Some(core) = cores.iter().find(|core| !allowed.contains(core)) {
        return fault(
            Status::Fail,
            format!("core {core} is missing, or not ours to use"),
            format!("choose --cores among {}", spell_cores(allowed)),
        );
    }
    if cores.len() != workers && cores != allowed {
        let detail = format!("--cores names {} cores for {workers} workers", cores.len());
        return fault(Status::Fail, detail, "give one for each".to_owned());
    }
    let is_shared = cores.iter().enumerate().any(|(place, core)| cores[..place].contains(core));
    if is_shared || cores.len() < workers || allowed.iter().all(|core| cores.contains(core)) {
        let detail = format!("{workers} workers on cores {list} must share them, so will nap between polls");
        return fault(
            Status::Warn,
            detail,
            "give each worker a core, and leave one for everything else".to_owned(),
        );
    }
    let sibling = |&core: &usize| {
        let siblings = host.cores(&format!("{CPU}/cpu{core}/topology/thread_siblings_list"));
        siblings.into_iter().find(|other| *other != core && cores.contains(other)).map(|other| (core, other))
    };
    match cores.iter().find_map(sibling) {
        Some((one, other)) => fault(
            Status::Warn,
            format!("cores {one} and {other} are threads of one physical core"),
            "choose --cores with different CORE numbers in `lscpu -e`".to_owned(),
        ),
        None => Finding::ok("cores", format!("workers on {list}, and a core to spare")),
    }
}

fn numa(host: &Host, cores: &[usize], node: usize) -> Finding {
    let near = host.cores(&format!("sys/devices/system/node/node{node}/cpulist"));
    let far: Vec<_> = cores.iter().copied().filter(|core| !near.contains(core)).collect();
    if far.is_empty() {
        return Finding::ok("numa", format!("the NIC and the workers are on node {node}"));
    }
    let detail = format!("the NIC is on node {node}, and cores {} are not", spell_cores(&far));
    let remedy = match near.len() >= cores.len() {
        true => format!("--cores {}", spell_cores(last(&near, cores.len()))),
        false => format!("use no more workers than the {} cores of that node", near.len()),
    };
    Finding::fault("numa", Status::Warn, detail, remedy)
}

fn isolation(cores: &[usize], isolated: &[usize]) -> Finding {
    let list = spell_cores(cores);
    let shared: Vec<_> = cores.iter().copied().filter(|core| !isolated.contains(core)).collect();
    if shared.is_empty() {
        return Finding::ok("isolation", format!("the scheduler keeps off cores {list}"));
    }
    Finding::fault(
        "isolation",
        Status::Warn,
        format!("the kernel may run other work on cores {}", spell_cores(&shared)),
        format!("boot with `isolcpus=managed_irq,domain,{list} nohz_full={list} rcu_nocbs={list}`"),
    )
}

/// Nothing on a host, such as a virtual one, that does not scale its clocks.
fn governor(host: &Host, cores: &[usize]) -> Option<Finding> {
    let of = |core: &usize| host.text(&format!("{CPU}/cpu{core}/cpufreq/scaling_governor"));
    let governors: Vec<_> = cores.iter().map(of).collect::<Option<_>>()?;
    Some(match governors.iter().find(|name| *name != "performance") {
        None => Finding::ok("governor", "performance"),
        Some(name) => Finding::fault(
            "governor",
            Status::Warn,
            format!("{name} may slow the workers' cores"),
            format!("sudo cpupower --cpu {} frequency-set --governor performance", spell_cores(cores)),
        ),
    })
}
