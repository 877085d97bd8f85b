//! How a connect token names a room: the last 16 bytes of its user data.
//!
//! | offset | bytes | field |
//! |---|---|---|
//! | 240 | 4 | `TMR` and the version, 1 |
//! | 244 | 8 | the room, little-endian |
//! | 252 | 1 | seats |
//! | 253 | 1 | quorum |
//! | 254 | 1 | entry: 0 opens or joins, 1 joins, 2 watches |
//! | 255 | 1 | the seat, which the server fills in |

use crate::Join;

const MAGIC: [u8; 4] = *b"TMR\x01";

/// What a [`Ticket`] lets its holder do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Entry {
    /// Play, and open the room if it is not there.
    Open,
    /// Play in a room that is there: for a late or a returning player.
    Join,
    /// Watch a room that is there.
    Watch,
}

/// A place in a room, as the studio's backend writes it into a token.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket {
    /// The room. The backend chooses the number.
    pub room: u64,
    /// How many can play in it, from 2 to 16. The ticket that opens the room decides.
    pub seats: u8,
    /// How many must be there for it to start, from 1 to `seats`. Likewise.
    pub quorum: u8,
    /// What the holder may do.
    pub entry: Entry,
}

impl Ticket {
    pub(crate) const SEAT: usize = 255;

    /// The most players in one room.
    pub const MAX_SEATS: usize = 16;

    /// The bytes of user data that come before the ticket, and are the game's.
    pub const GAME_BYTES: usize = 240;

    /// A player's ticket for a room that starts when all its `seats` are taken.
    pub fn player(room: u64, seats: u8) -> Self {
        Self { room, seats, quorum: seats, entry: Entry::Open }
    }

    /// Writes it over the end of `user_data`.
    pub fn write(&self, user_data: &mut [u8; 256]) {
        let fields = [self.seats, self.quorum, self.entry as u8, 0];
        user_data[Self::GAME_BYTES..]
            .copy_from_slice(&[&MAGIC, &self.room.to_le_bytes()[..], &fields].concat());
    }

    /// The ticket in `user_data`, if there is one and it is within the limits.
    pub fn read(user_data: &[u8; 256]) -> Option<Self> {
        let (room, &[seats, quorum, entry, _]) =
            user_data[Self::GAME_BYTES..].strip_prefix(&MAGIC)?.split_first_chunk()?
        else {
            return None;
        };
        let entry = *[Entry::Open, Entry::Join, Entry::Watch].get(usize::from(entry))?;
        let is_sound = (2..=Self::MAX_SEATS).contains(&seats.into()) && (1..=seats).contains(&quorum);
        is_sound.then_some(Self { room: u64::from_le_bytes(*room), seats, quorum, entry })
    }

    /// Notes in `join` which seat its player has been given.
    pub fn set_seat(join: &mut Join, seat: u8) {
        join.user_data[Self::SEAT] = seat;
    }
}
