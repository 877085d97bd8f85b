//! Reading and changing the rate limits. Their names and meanings are those of the flags.

use std::sync::Arc;

use serde_json::{Map, Value};
use tickmesh_shard_workers::{AdminRequest, Bounds, RateLimits, Settings};

use super::http::{Request, Response};
use super::node::{Node, lock};

const NAMES: [&str; 7] = [
    "min_rate",
    "max_rate",
    "min_updaterate",
    "max_updaterate",
    "min_cmdrate",
    "max_cmdrate",
    "congested_updaterate",
];
const NOT_FOR_ROOMS: &str = "send turns as they close, and have no rate limits";

fn spread(RateLimits { rate, update_hz, command_hz, congested_update_hz }: RateLimits) -> [u32; 7] {
    let (max_rate, congested) =
        (if rate.max == u32::MAX { 0 } else { rate.max }, congested_update_hz.unwrap_or(0));
    [rate.min, max_rate, update_hz.min, update_hz.max, command_hz.min, command_hz.max, congested]
}

fn gather(values: [u32; 7]) -> RateLimits {
    RateLimits {
        rate: Bounds { min: values[0], max: if values[1] == 0 { u32::MAX } else { values[1] } },
        update_hz: Bounds { min: values[2], max: values[3] },
        command_hz: Bounds { min: values[4], max: values[5] },
        congested_update_hz: Some(values[6]).filter(|&hz| hz > 0),
    }
}

fn as_json(limits: RateLimits) -> Value {
    NAMES.into_iter().zip(spread(limits)).collect()
}

pub fn show(node: &Node) -> Result<Response, Response> {
    node.need_world(NOT_FOR_ROOMS).map(|()| Response::json(&as_json(node.settings().rates)))
}

pub fn change(node: &Node, request: &Request) -> Result<Response, Response> {
    node.need_world(NOT_FOR_ROOMS)?;
    let (_turn, wrong) = (lock(&node.limiting), |cause: String| Response::error(400, cause));
    let mut settings = Settings::clone(&node.settings());
    let mut values = spread(settings.rates);
    for (name, value) in request.json::<Map<_, _>>()? {
        let place = NAMES.iter().position(|known| *known == name);
        let place = place
            .ok_or_else(|| wrong(format!("there is no limit {name:?}; there are {}", NAMES.join(", "))))?;
        let number = value.as_u64().and_then(|number| number.try_into().ok());
        values[place] =
            number.ok_or_else(|| wrong(format!("{name} is a whole number under 2^32, not {value}")))?;
    }
    settings.rates = gather(values);
    settings.check().map_err(wrong)?;
    let (limits, settings) = (as_json(settings.rates), Arc::new(settings));
    node.run(|_| AdminRequest::Limit(Arc::clone(&settings)))?;
    log!("admin: the rate limits are now {limits}");
    Ok(Response::json(&limits))
}
