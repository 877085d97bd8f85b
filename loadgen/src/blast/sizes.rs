//! A mix of payload sizes, such as `64:7,300:4,1200:1`.

use std::str::FromStr;

use tickmesh_pmd::MAX_PAYLOAD;

use super::STAMP_BYTES;

const MOST_WEIGHT: usize = 10_000;

/// One cycle of payload sizes, in which each comes as often as its weight, spread evenly.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SizeMix(Vec<u16>);

impl SizeMix {
    /// The payload size of datagram `sequence`.
    #[inline]
    pub fn size(&self, sequence: u64) -> usize {
        self.0[(sequence % self.0.len() as u64) as usize].into()
    }
}

impl FromStr for SizeMix {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut places = Vec::new();
        for item in text.split(',') {
            let (size, weight) = item.split_once(':').unwrap_or((item, "1"));
            let (Ok(size), Ok(weight @ 1..)) = (size.trim().parse::<usize>(), weight.trim().parse::<usize>())
            else {
                return Err(format!("{item:?} is not BYTES or BYTES:WEIGHT, as in 64:7,300:4,1200:1"));
            };
            if !(STAMP_BYTES..=MAX_PAYLOAD).contains(&size) {
                return Err(format!("a payload has {STAMP_BYTES} to {MAX_PAYLOAD} bytes, not {size}"));
            }
            if weight > MOST_WEIGHT - places.len() {
                return Err(format!("the weights add up to more than {MOST_WEIGHT}"));
            }
            // Each copy sits in the middle of its own share of the cycle.
            places.extend((0..weight).map(|copy| ((2 * copy + 1) * MOST_WEIGHT / weight, size as u16)));
        }
        places.sort_unstable();
        Ok(Self(places.into_iter().map(|(_, size)| size).collect()))
    }
}
