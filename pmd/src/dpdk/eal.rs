//! Starting DPDK's environment abstraction layer, and introducing threads to it.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char};
use std::path::Path;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError, mpsc};
use std::thread;
use std::time::Duration;

use tickmesh_dpdk_sys as sys;

use super::config::check_range;
use super::{EalConfig, Error, Hugepages, host, log};
use crate::cpu;

const TIMER_PERIOD: Duration = Duration::from_millis(250);
const CORE_OPTIONS: &[&str] = &["-l", "-c", "--lcores"];
const MEMORY_OPTIONS: &[&str] = &[
    "--no-huge",
    "--in-memory",
    "--huge-dir",
    "--file-prefix",
    "--legacy-mem",
    "--socket-mem",
    "--numa-mem",
];
const PCI_OPTIONS: &[&str] = &["-a", "-b", "--allow", "--block", "--no-pci"];

/// The linked library's name and version, such as `DPDK 22.11.11`. It needs no running EAL.
pub fn version() -> &'static str {
    static VERSION: OnceLock<String> = OnceLock::new();
    // SAFETY: the call returns a terminated string in static storage, and the `OnceLock` keeps two threads
    // from making DPDK write it at once.
    VERSION.get_or_init(|| unsafe { CStr::from_ptr(sys::tm_version()) }.to_string_lossy().into_owned())
}

/// The folder from which DPDK loads its drivers, if it has one. It needs no running EAL.
pub fn driver_folder() -> Option<&'static Path> {
    // SAFETY: the call returns a terminated string in static storage.
    let folder = unsafe { CStr::from_ptr(sys::tm_driver_folder()) };
    folder.to_str().ok().filter(|folder| !folder.is_empty()).map(Path::new)
}

/// Proof that DPDK is running. It runs until the process ends, and leaves no file or lock behind,
/// so a restart after `kill -9` needs no cleaning up.
#[derive(Clone, Copy, Debug)]
pub struct Eal(());

impl Eal {
    /// Starts DPDK, or returns the running one if its settings were the same. The caller stays unpinned.
    ///
    /// # Errors
    /// If the host lacks what `config` asks for, DPDK refuses the arguments (it then cannot be started
    /// again), or it already runs with other settings.
    pub fn start(config: &EalConfig) -> Result<Self, Error> {
        static STARTED: Mutex<Option<(EalConfig, Result<Eal, Error>)>> = Mutex::new(None);
        let mut started = STARTED.lock().unwrap_or_else(PoisonError::into_inner);
        match &*started {
            Some((settings, Ok(_))) if settings != config => Err(Error::AlreadyStarted),
            Some((_, outcome)) => outcome.clone(),
            None => {
                let arguments = arguments(config, Path::new(host::SYSFS), cpu::available_cores())?;
                log::set_verbose(config.verbose);
                let outcome = initialise(&arguments)
                    .map_err(|cause| Error::Eal { arguments: arguments.join(" "), cause });
                started.insert((config.clone(), outcome)).1.clone()
            }
        }
    }

    /// Whether DPDK's memory is hugepages.
    pub fn hugepages(self) -> bool {
        // SAFETY: the call reads a setting of the running EAL.
        unsafe { sys::tm_eal_has_hugepages() }
    }

    /// Serialises calls to DPDK's control path, which is not thread-safe.
    pub(super) fn control(self) -> MutexGuard<'static, ()> {
        static CONTROL: Mutex<()> = Mutex::new(());
        CONTROL.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Gives the calling thread a cache in every pool, the first time that it asks. DPDK notes the thread's
    /// NUMA node then, so this comes after pinning. Past DPDK's limit on threads, pools work without a cache.
    #[inline]
    pub(super) fn register_thread(self) {
        struct Registration;
        impl Drop for Registration {
            fn drop(&mut self) {
                // SAFETY: the EAL runs. The call does nothing on a thread that has no id.
                unsafe { sys::tm_thread_unregister() }
            }
        }
        thread_local! {
            static REGISTRATION: Registration = {
                // SAFETY: the EAL runs, as the `Eal` that leads here proves.
                unsafe { sys::tm_thread_register() };
                Registration
            };
        }
        // This fails only while the thread is ending, when it needs no cache.
        let _ = REGISTRATION.try_with(|_| ());
    }
}

fn initialise(arguments: &[String]) -> Result<Eal, String> {
    let arguments = std::iter::once("tickmesh").chain(arguments.iter().map(String::as_str));
    let arguments =
        arguments.map(CString::new).collect::<Result<Vec<_>, _>>().map_err(|error| error.to_string())?;
    // The EAL pins its caller, and every later thread would inherit that one core. So a thread of its own calls.
    let (report, outcome) = mpsc::channel();
    let caller = thread::Builder::new().name("dpdk-main".into()).spawn(move || {
        let count = arguments.len() as _;
        let pointers = arguments.into_iter().map(CString::into_raw).chain([std::ptr::null_mut::<c_char>()]);
        let argv = pointers.collect::<Vec<_>>().leak();
        // SAFETY: `argv` holds `count` terminated strings and a null, all leaked since DPDK may keep them.
        // `Eal::start` makes this call once in a process.
        let started =
            log::explained(|| unsafe { sys::tm_eal_init(count, argv.as_mut_ptr(), Some(log::write)) });
        let has_started = started.is_ok();
        if report.send(started).is_ok() && has_started {
            run_timers(Eal(()));
        }
    });
    caller.map_err(|error| error.to_string())?;
    outcome.recv().map_err(|_| "its thread panicked")??;
    Ok(Eal(()))
}

/// Some drivers, such as ena, notice a dead device only by a timer. Those are the main lcore's to run.
fn run_timers(eal: Eal) -> ! {
    loop {
        thread::sleep(TIMER_PERIOD);
        let _control = eal.control();
        // SAFETY: the EAL runs, this is the thread that started it, and no device opens or closes meanwhile.
        unsafe { sys::tm_run_timers() };
    }
}

/// The EAL's command line for `config` on the host that `sysfs` describes, where we may use these `cores`.
fn arguments(config: &EalConfig, sysfs: &Path, cores: &[usize]) -> Result<Vec<String>, Error> {
    check_range("DPDK's memory in MB", config.memory_mb, 1 << 20)?;
    let given = |options: &[&str]| {
        config
            .extra_arguments
            .iter()
            .any(|argument| options.iter().any(|option| argument.starts_with(option)))
    };
    let mut arguments = Vec::new();
    let mut add = |words: &[&str]| arguments.extend(words.iter().map(|&word| word.to_owned()));

    // Drivers allocate on the node of the core that probes them, and only the NIC's node need have hugepages.
    let near = config.pci.first().map(|spec| host::cores_near(sysfs, spec)).unwrap_or_default();
    let first_core = cores.iter().find(|core| near.contains(core)).unwrap_or(&cores[0]);
    if !given(CORE_OPTIONS) {
        // One lcore, so that the EAL starts no polling threads of its own.
        add(&[&format!("--lcores=0@{first_core}")]);
    }
    for spec in &config.pci {
        host::check_pci_device(sysfs, spec)?;
        host::check_vfio_group(sysfs, spec)?;
        host::check_locked_memory(config.memory_mb)?;
        add(&["-a", spec]);
    }
    if config.pci.is_empty() && !given(PCI_OPTIONS) {
        add(&["--no-pci"]);
    }
    if !given(MEMORY_OPTIONS) {
        if wants_hugepages(config, sysfs)? {
            add(&["--in-memory"]);
        } else {
            add(&["--no-huge", "--no-shconf"]);
            if !given(&["-m", "--memory-size"]) {
                add(&["-m", &(2 * config.memory_mb).to_string()]);
            }
        }
    }
    if !given(&["--telemetry", "--no-telemetry"]) {
        add(&["--no-telemetry"]);
    }
    if !config.verbose {
        add(&["--log-level=error"]);
    }
    arguments.extend_from_slice(&config.extra_arguments);
    Ok(arguments)
}

fn wants_hugepages(config: &EalConfig, sysfs: &Path) -> Result<bool, Error> {
    let enough = host::check_hugepages(sysfs, config.memory_mb);
    match config.hugepages {
        Hugepages::Never => Ok(false),
        Hugepages::Auto if config.pci.is_empty() => Ok(enough.is_ok()),
        Hugepages::Auto | Hugepages::Required => enough.map(|()| true),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn line(config: &EalConfig, free_gigabyte_pages: usize) -> Result<String, Error> {
        let sysfs = tempfile::tempdir().unwrap();
        let pool = sysfs.path().join("kernel/mm/hugepages/hugepages-1048576kB");
        std::fs::create_dir_all(&pool).unwrap();
        std::fs::write(pool.join("free_hugepages"), free_gigabyte_pages.to_string()).unwrap();
        std::fs::write(pool.join("resv_hugepages"), "0").unwrap();
        let (nic, node) = (
            sysfs.path().join("bus/pci/devices/0000:3b:00.0"),
            sysfs.path().join("devices/system/node/node1"),
        );
        [&nic, &node].into_iter().for_each(|folder| std::fs::create_dir_all(folder).unwrap());
        for (file, text) in
            [(nic.join("vendor"), ""), (nic.join("numa_node"), "1\n"), (node.join("cpulist"), "4-7\n")]
        {
            std::fs::write(file, text).unwrap();
        }
        std::os::unix::fs::symlink("vfio-pci", nic.join("driver")).unwrap();
        arguments(config, sysfs.path(), &[0, 1, 5, 6]).map(|arguments| arguments.join(" "))
    }

    #[test]
    fn a_nic_is_probed_from_a_core_of_its_own_node() {
        let config = EalConfig { memory_mb: 1, ..EalConfig::default() };
        assert!(line(&config, 1).unwrap().starts_with("--lcores=0@0 "));
        let config = EalConfig { pci: vec!["3b:00.0".into()], ..config };
        assert!(line(&config, 1).unwrap().starts_with("--lcores=0@5 "));
    }

    #[test]
    fn hugepages_are_used_when_enough_are_free() {
        let config = EalConfig::default();
        assert!(line(&config, 1).unwrap().contains("--no-pci --in-memory"));
        assert!(line(&config, 0).unwrap().contains("--no-pci --no-huge --no-shconf -m 1024"));
        let required = EalConfig { hugepages: Hugepages::Required, ..config };
        assert!(matches!(line(&required, 0), Err(Error::NoHugepages { pages: 256, .. })));
    }

    #[test]
    fn extra_arguments_replace_the_choices_that_they_would_contradict() {
        let extra = "-l 1 --no-huge -a 0000:00:01.0 --telemetry";
        let extra_arguments = extra.split(' ').map(String::from).collect();
        assert_eq!(
            line(&EalConfig { extra_arguments, verbose: true, ..EalConfig::default() }, 1).unwrap(),
            extra
        );
    }
}
