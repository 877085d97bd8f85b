//! What a flood is made of, as a flag writes it.

use std::str::FromStr;

const MAX_RATE: u32 = 50_000_000;
const MAX_DEAF: u32 = 1_000;

/// What a flood sends. It is read from a list such as `junk=1000000,requests=50000`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FloodMix {
    /// Datagrams a second, for each of [`FloodMix::RATES`].
    pub rates: [u32; 5],
    /// Connected clients that never acknowledge anything.
    pub deaf: u32,
}

impl FloodMix {
    /// The kinds of datagram, which docs/performance.md describes.
    pub const RATES: [&str; 5] = ["junk", "forged", "replayed", "requests", "chatter"];

    /// The clients that it connects, for which the server needs room.
    pub fn clients(&self) -> usize {
        self.deaf as usize + usize::from(self.rates[super::Kind::Chatter as usize] > 0)
    }

    /// The endpoints that it needs, after the bots'.
    pub fn endpoints(&self) -> usize {
        self.clients() + super::STRANGERS
    }
}

impl FromStr for FloodMix {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut mix = Self::default();
        for (place, part) in text.split(',').enumerate() {
            let (name, number) =
                part.split_once('=').ok_or_else(|| format!("expected KIND=N, not {part:?}"))?;
            if text.split(',').take(place).any(|earlier| earlier.split('=').next() == Some(name)) {
                return Err(format!("{name} is given twice"));
            }
            let (value, most) = match Self::RATES.iter().position(|known| *known == name) {
                Some(place) => (&mut mix.rates[place], MAX_RATE),
                None if name == "deaf" => (&mut mix.deaf, MAX_DEAF),
                None => {
                    return Err(format!(
                        "a flood has no {name:?}; it has {} and deaf",
                        Self::RATES.join(", ")
                    ));
                }
            };
            let number = number.parse().ok().filter(|&number| number <= most);
            *value = number.ok_or_else(|| format!("{name} is a whole number up to {most}"))?;
        }
        Ok(mix)
    }
}
