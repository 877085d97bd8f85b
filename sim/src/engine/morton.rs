//! Morton (Z-order) codes: cells that are close in code are close in space.

const MASKS: [u32; 5] = [0x5555_5555, 0x3333_3333, 0x0f0f_0f0f, 0x00ff_00ff, 0x0000_ffff];

/// Moves bit n to bit 2n.
#[inline]
pub const fn spread(value: u16) -> u32 {
    let mut bits = value as u32;
    bits = (bits | bits << 8) & MASKS[3];
    bits = (bits | bits << 4) & MASKS[2];
    bits = (bits | bits << 2) & MASKS[1];
    (bits | bits << 1) & MASKS[0]
}

const fn gather(code: u32) -> u16 {
    let mut bits = code & MASKS[0];
    bits = (bits | bits >> 1) & MASKS[1];
    bits = (bits | bits >> 2) & MASKS[2];
    bits = (bits | bits >> 4) & MASKS[3];
    ((bits | bits >> 8) & MASKS[4]) as u16
}

/// The code of the cell in column `x` and row `y`.
#[inline]
pub const fn encode(x: u16, y: u16) -> u32 {
    spread(x) | spread(y) << 1
}

/// The column and row of a code.
pub const fn decode(code: u32) -> (u16, u16) {
    (gather(code), gather(code >> 1))
}
