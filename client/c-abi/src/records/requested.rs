//! What a program asks of its client.

use std::time::Duration;

use tickmesh_client::{self as client, Interpolation, Rates};
use tickmesh_sim::schema::reflect::{Number, Scalar};
use tickmesh_sim::{Angle, Fixed, Geometry, Vec3};

use crate::declare::{c_enum, c_struct};
use crate::error::{Error, Outcome, bad_argument};
use crate::values::raw_of_real;

c_struct! {
    /// How a client plays. Start from `game_default_config`.
    Config as "config" {
        /// 1 if the program carries the datagrams, with `game_receive` and `game_transmit`. 0 for a UDP socket.
        own_transport: u32,
        /// The most that the server should send, or 0 for as much as it allows.
        bytes_per_s: u32,
        /// The snapshots a second to ask for.
        update_hz: u32,
        /// The input packets a second to ask for.
        command_hz: u32,
        /// How far behind the newest snapshot other entities are drawn.
        interpolation_ms: u32,
        /// How long an entity goes on by dead reckoning when its updates stop.
        extrapolation_ms: u32,
        /// 1 if the avatar moves at once, before the server confirms it.
        predict: u32,
        /// The time over which a wrong prediction is blended away.
        smoothing_ms: u32,
        /// A prediction that was wrong by more than this is corrected at once.
        snap_distance_mm: u32,
        /// 1 to have every snapshot checked against a hash from the server.
        audit: u32,
        /// 0 draws others in their newest state, 1 by `interpolation_ms`, and 2 by as little as the link allows.
        interpolation_mode: u32,
        /// The most that an adaptive delay may grow to.
        max_interpolation_ms: u32,
        /// The time in which the whole view is reported to the server, which mends it if it is wrong. 0 is never.
        check_period_ms: u32,
        /// 1 if the token is for a room. The server then sets how it is played, and the fields above but the first do not count.
        room: u32,
    }
}

impl Default for Config {
    fn default() -> Self {
        let config = client::Config::default();
        Self {
            own_transport: 0,
            bytes_per_s: config.rates.bytes_per_s,
            update_hz: config.rates.update_hz.into(),
            command_hz: config.rates.command_hz.into(),
            interpolation_ms: config.interpolation.as_millis() as u32,
            extrapolation_ms: config.extrapolation.as_millis() as u32,
            predict: config.predict.into(),
            smoothing_ms: config.smoothing.as_millis() as u32,
            snap_distance_mm: (config.snap_distance.to_f64() * 1e3).round() as u32,
            audit: config.audit.into(),
            interpolation_mode: config.interpolation_mode as u32,
            max_interpolation_ms: config.max_interpolation.as_millis() as u32,
            check_period_ms: config.check_period.as_millis() as u32,
            room: 0,
        }
    }
}

fn within(name: &str, value: u32, least: u32, most: u32) -> Outcome<u32> {
    let problem = || bad_argument(format!("`{name}` is {value}, not from {least} to {most}"));
    (least..=most).contains(&value).then_some(value).ok_or_else(problem)
}

pub fn rates(bytes_per_s: u32, update_hz: u32, command_hz: u32) -> Outcome<Rates> {
    let hz = |name, value| within(name, value, 1, u16::MAX.into()).map(|hz| hz as u16);
    Ok(Rates {
        bytes_per_s,
        update_hz: hz("update_hz", update_hz)?,
        command_hz: hz("command_hz", command_hz)?,
    })
}

impl TryFrom<Config> for client::Config {
    type Error = Error;

    fn try_from(config: Config) -> Outcome<Self> {
        let flag = |name, value| within(name, value, 0, 1).map(|value| value == 1);
        let time = |name, value| within(name, value, 0, 60_000).map(|ms| Duration::from_millis(ms.into()));
        // A client keeps about a second of each entity's past.
        let delay = |name, value| within(name, value, 0, 750).map(|ms| Duration::from_millis(ms.into()));
        flag("own_transport", config.own_transport).and(flag("room", config.room))?;
        let snap_mm = within("snap_distance_mm", config.snap_distance_mm, 0, 32_000_000)?;
        Ok(Self {
            rates: rates(config.bytes_per_s, config.update_hz, config.command_hz)?,
            interpolation: delay("interpolation_ms", config.interpolation_ms)?,
            extrapolation: time("extrapolation_ms", config.extrapolation_ms)?,
            predict: flag("predict", config.predict)?,
            smoothing: time("smoothing_ms", config.smoothing_ms)?,
            snap_distance: Fixed::ratio(snap_mm as i32, 1_000),
            audit: flag("audit", config.audit)?,
            interpolation_mode: [Interpolation::Off, Interpolation::Fixed, Interpolation::Adaptive]
                [within("interpolation_mode", config.interpolation_mode, 0, 2)? as usize],
            max_interpolation: delay("max_interpolation_ms", config.max_interpolation_ms)?,
            check_period: time("check_period_ms", config.check_period_ms)?,
            ..Self::default()
        })
    }
}

c_enum! {
    /// A region around the avatar.
    Shape as "shape", "GAME_SHAPE_" {
        /// All that the server allows.
        Everything = 0,
        /// Within `radius`.
        Sphere = 1,
        /// Within `half_extent` along the world's axes.
        Box = 2,
        /// Within `radius`, and within `half_angle` of the avatar's facing.
        Cone = 3,
    }
}

c_struct! {
    /// What a client wants to see. All zero is everything.
    Interest as "interest" {
        /// A `game_shape`.
        shape: u32,
        /// In metres.
        radius: f64,
        /// In radians, up to pi.
        half_angle: f64,
        /// In metres, along x, y and z.
        half_extent: [f64; 3],
        /// Bit n hides the kind whose tag is n.
        hidden_kinds: u64,
    }
}

impl Interest {
    pub(crate) const EVERYTHING: Self =
        Self { shape: 0, radius: 0.0, half_angle: 0.0, half_extent: [0.0; 3], hidden_kinds: 0 };
}

impl TryFrom<Interest> for client::Interest {
    type Error = Error;

    fn try_from(interest: Interest) -> Outcome<Self> {
        let raw = |name, scalar, value: f64, most: f64| {
            let raw =
                raw_of_real(Number::plain(scalar), value).ok().filter(|_| (0.0..=most).contains(&value));
            raw.ok_or_else(|| bad_argument(format!("`{name}` is {value}, not from 0 to {most}")))
        };
        let length = |name, metres| {
            raw(name, Scalar::Fixed, metres, Geometry::MAX_SIDE.to_f64())
                .map(|raw| Fixed::from_raw(raw as i32))
        };
        let shape = match Shape::try_from(interest.shape.cast_signed())? {
            Shape::Everything => client::Shape::Everything,
            Shape::Sphere => client::Shape::Sphere { radius: length("radius", interest.radius)? },
            Shape::Box => {
                let [x, y, z] = interest.half_extent.map(|metres| length("half_extent", metres));
                client::Shape::Box { half_extent: Vec3::new(x?, y?, z?) }
            }
            Shape::Cone => {
                // As a float, pi is a little more than as a double.
                let half =
                    raw("half_angle", Scalar::Angle, interest.half_angle, std::f32::consts::PI.into())?;
                let radius = length("radius", interest.radius)?;
                client::Shape::Cone { radius, half_angle: Angle::from_raw(half as u16) }
            }
        };
        Ok(Self { shape, kinds: !interest.hidden_kinds })
    }
}
