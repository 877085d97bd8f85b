mod directory;
mod game;
mod golden;
mod reading;
mod writing;

use crate::{Ending, Entry, Error, Reader};

fn read_all(bytes: &[u8]) -> Result<(Vec<Entry>, Ending), Error> {
    let mut reader = Reader::new(bytes)?;
    let entries = reader.by_ref().collect::<Result<_, _>>()?;
    Ok((entries, reader.ending().expect("it was read to its end")))
}
