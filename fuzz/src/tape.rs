//! An input as a list of records: a lead byte, a length in two, and that many bytes or all that are left.

pub fn records(mut tape: &[u8]) -> impl Iterator<Item = (u8, &[u8])> {
    std::iter::from_fn(move || {
        let (&[lead, low, high], rest) = tape.split_first_chunk()?;
        let record;
        (record, tape) = rest.split_at(usize::from(u16::from_le_bytes([low, high])).min(rest.len()));
        Some((lead, record))
    })
}

pub fn push(tape: &mut Vec<u8>, lead: u8, record: &[u8]) {
    tape.push(lead);
    tape.extend(u16::try_from(record.len()).expect("a seed is short").to_le_bytes());
    tape.extend(record);
}
