//! What SIGHUP does besides reading the keys: it reads the admin token, and names the settings that have changed.

use std::sync::Arc;
use std::thread::JoinHandle;

use crate::admin::Guard;
use crate::cli::config::ConfigFile;
use crate::cli::output;
use crate::server::runtime::Hangup;

pub(super) struct Reloader<'a> {
    hangup: &'a Hangup,
    config: Option<Arc<ConfigFile>>,
    guard: Option<Arc<Guard>>,
    thread: Option<JoinHandle<()>>,
}

impl<'a> Reloader<'a> {
    pub fn new(hangup: &'a Hangup, config: Option<Arc<ConfigFile>>, guard: Option<Arc<Guard>>) -> Self {
        Self { hangup, config, guard, thread: None }
    }

    /// Starts a reload if SIGHUP has come and the last reload has ended. Returns whether it did.
    pub fn poll(&mut self) -> bool {
        if !self.thread.as_ref().is_none_or(JoinHandle::is_finished) || !self.hangup.take() {
            return false;
        }
        let (config, guard) = (self.config.clone(), self.guard.clone());
        // A config's host names may take seconds to look up, and ticks wait for the control thread.
        let thread = std::thread::Builder::new().name("reload".to_owned()).spawn(move || {
            if let Some(guard) = guard {
                guard.reload_token();
            }
            if let Some(config) = config {
                log_changes(&config);
            }
        });
        self.thread = thread.inspect_err(|error| log!("warning: cannot reload: {error}")).ok();
        true
    }
}

fn log_changes(config: &ConfigFile) {
    let name = config.path.display();
    output::log(&match config.changed_keys() {
        Ok(keys) if keys.is_empty() => format!("the settings in {name} are those in force"),
        Ok(keys) => {
            format!("warning: these settings have changed in {name}, and need a restart: {}", keys.join(", "))
        }
        Err(failure) => format!("warning: the settings stay as they were: {failure}"),
    });
}
