use bitvec::prelude::*;
use proptest::prelude::*;

use super::*;

fn fields() -> impl Strategy<Value = Vec<(u64, u32)>> {
    let field = (any::<u64>(), 0..=MAX_FIELD_BITS).prop_map(|(value, bits)| (value & low_mask(bits), bits));
    prop::collection::vec(field, 0..40)
}

proptest! {
    #[test]
    fn both_writers_agree_with_bitvec_and_read_back(fields in fields()) {
        let mut oracle = BitVec::<u8, Lsb0>::new();
        let mut buffer = BitBuffer::default();
        for &(value, bits) in &fields {
            oracle.extend((0..bits).map(|bit| value >> bit & 1 == 1));
            buffer.put(value, bits);
        }
        oracle.set_uninitialized(false);
        prop_assert_eq!(buffer.bytes(), oracle.as_raw_slice());

        let mut exact = vec![0xff; buffer.bytes().len()];
        let mut writer = BitWriter::new(&mut exact);
        writer.put_stream(buffer.bytes(), buffer.bits());
        prop_assert_eq!(writer.finish(), Some(buffer.bytes().len()));
        prop_assert_eq!(&exact[..], buffer.bytes());

        let mut reader = BitReader::new(&exact);
        for &(value, bits) in &fields {
            prop_assert_eq!(reader.take(bits), Ok(value));
        }
        prop_assert_eq!(reader.finish(), Ok(()));
    }

    #[test]
    fn golomb_codes_read_back(value: i32, shift in 0..32u32, order in 0..=16u32) {
        let mut buffer = BitBuffer::default();
        for value in [value >> shift, i32::MIN, i32::MAX] {
            buffer.put_signed(value, order);
        }
        let mut reader = BitReader::new(buffer.bytes());
        for value in [value >> shift, i32::MIN, i32::MAX] {
            prop_assert_eq!(reader.take_signed(order), Ok(value));
        }
    }

    #[test]
    fn any_bytes_end_in_an_error(bytes: Vec<u8>, order in 0..=16u32) {
        let mut reader = BitReader::new(&bytes);
        let codes = std::iter::from_fn(|| reader.take_golomb(order).ok()).count();
        prop_assert!(codes <= bytes.len() * 8);
    }
}

#[test]
fn a_writer_reports_a_buffer_that_is_too_small() {
    let mut out = [0; 2];
    let mut writer = BitWriter::new(&mut out);
    writer.put(0, 17);
    writer.put_u64(1);
    assert_eq!((writer.room(), writer.finish()), (0, None));
}
