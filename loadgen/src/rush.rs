//! A login rush: bots that all join at once, beside those that play.

use std::time::Duration;

#[derive(Default)]
pub(crate) struct Rush {
    pub bots: usize,
    pub began: Option<Duration>,
    pub took: Option<Duration>,
    /// So many of the first have been seen playing.
    joined: usize,
}

impl Rush {
    pub fn follow(&mut self, now: Duration, is_playing: impl Fn(usize) -> bool) {
        if let (Some(began), None) = (self.began, self.took) {
            self.joined += (self.joined..self.bots).take_while(|&place| is_playing(place)).count();
            self.took = (self.joined == self.bots).then(|| now.saturating_sub(began));
        }
    }
}
