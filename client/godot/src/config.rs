//! The resource that says how a client plays.

use std::time::Duration;

use godot::prelude::*;
use tickmesh_client::{Config, Interpolation, Rates};
use tickmesh_sim::Fixed;

const MODES: [Interpolation; 3] = [Interpolation::Off, Interpolation::Fixed, Interpolation::Adaptive];

/// The Rust client's `Config`, for the inspector.
#[derive(GodotClass)]
#[class(base = Resource)]
pub struct TickmeshConfig {
    #[export(range = (0.0, 1e6, or_greater))]
    bytes_per_s: i64,
    #[export(range = (1.0, 240.0))]
    update_hz: i64,
    #[export(range = (1.0, 240.0))]
    command_hz: i64,
    #[export]
    predict: bool,
    #[export(enum = (Off, Fixed, Adaptive))]
    interpolation_mode: i64,
    #[export(range = (0.0, 750.0))]
    interpolation_ms: i64,
    #[export(range = (0.0, 750.0))]
    max_interpolation_ms: i64,
    #[export(range = (0.0, 1e3, or_greater))]
    extrapolation_ms: i64,
    #[export(range = (0.0, 1e3, or_greater))]
    smoothing_ms: i64,
    #[export(range = (0.0, 100.0, 0.01, or_greater, suffix = "m"))]
    snap_distance: f64,
    #[export(range = (0.0, 5e3, or_greater))]
    check_period_ms: i64,
    #[export]
    audit: bool,
}

#[godot_api]
impl IResource for TickmeshConfig {
    fn init(_: Base<Resource>) -> Self {
        let config = Config::default();
        Self {
            bytes_per_s: config.rates.bytes_per_s.into(),
            update_hz: config.rates.update_hz.into(),
            command_hz: config.rates.command_hz.into(),
            predict: config.predict,
            interpolation_mode: config.interpolation_mode as i64,
            interpolation_ms: config.interpolation.as_millis() as i64,
            max_interpolation_ms: config.max_interpolation.as_millis() as i64,
            extrapolation_ms: config.extrapolation.as_millis() as i64,
            smoothing_ms: config.smoothing.as_millis() as i64,
            snap_distance: config.snap_distance.to_f64(),
            check_period_ms: config.check_period.as_millis() as i64,
            audit: config.audit,
        }
    }
}

#[godot_api]
impl TickmeshConfig {
    #[constant]
    const INTERPOLATION_OFF: i64 = Interpolation::Off as i64;
    #[constant]
    const INTERPOLATION_FIXED: i64 = Interpolation::Fixed as i64;
    #[constant]
    const INTERPOLATION_ADAPTIVE: i64 = Interpolation::Adaptive as i64;

    /// Fails with the property that is out of its range. Only the inspector holds a value to the ranges above.
    pub fn checked(&self) -> Result<Config, String> {
        let hz = |name, value| within(name, value, 1, u16::MAX.into()).map(|hz| hz as u16);
        let time =
            |name, value, most| within(name, value, 0, most).map(|ms| Duration::from_millis(ms as u64));
        let (most_delay, minute) = (Config::INTERPOLATION_LIMIT.as_millis() as i64, 60_000);
        let snap_mm = within("snap_distance", self.snap_distance, 0.0, 32_000.0)? * 1e3;
        Ok(Config {
            rates: Rates {
                bytes_per_s: within("bytes_per_s", self.bytes_per_s, 0, u32::MAX.into())? as u32,
                update_hz: hz("update_hz", self.update_hz)?,
                command_hz: hz("command_hz", self.command_hz)?,
            },
            predict: self.predict,
            interpolation_mode: MODES[within("interpolation_mode", self.interpolation_mode, 0, 2)? as usize],
            interpolation: time("interpolation_ms", self.interpolation_ms, most_delay)?,
            max_interpolation: time("max_interpolation_ms", self.max_interpolation_ms, most_delay)?,
            extrapolation: time("extrapolation_ms", self.extrapolation_ms, minute)?,
            smoothing: time("smoothing_ms", self.smoothing_ms, minute)?,
            snap_distance: Fixed::ratio(snap_mm.round() as i32, 1_000),
            check_period: time("check_period_ms", self.check_period_ms, minute)?,
            audit: self.audit,
            ..Config::default()
        })
    }
}

fn within<T: PartialOrd + std::fmt::Display>(name: &str, value: T, least: T, most: T) -> Result<T, String> {
    if least <= value && value <= most {
        Ok(value)
    } else {
        Err(format!("`config.{name}` must be from {least} to {most}, not {value}"))
    }
}
