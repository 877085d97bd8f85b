//! A large field out of line.

use tickmesh_sim::engine::{Record, hash_of};
use tickmesh_sim::{Boxed, Data, State, Vec3};

#[derive(Clone, Debug, Default, PartialEq, State)]
struct Walker {
    #[field(position)]
    position: Vec3,
    #[field(cold)]
    quests: [u32; 6],
}

#[derive(Clone, Debug, Default, PartialEq, State)]
struct Chest {
    #[field(position)]
    position: Vec3,
    #[field(unsent)]
    items: Boxed<[[u64; 20]; 10]>,
}

#[derive(Clone, Debug, PartialEq, State)]
enum Entity {
    Walker(Walker),
    Chest(Chest),
}

#[test]
fn a_field_of_1600_bytes_on_one_kind_takes_no_memory_in_another() {
    assert_eq!(size_of_val(&*Chest::default().items), 1_600);
    assert!(size_of::<Record<Entity>>() <= size_of::<Record<Walker>>() + 8);
}

#[test]
fn a_boxed_field_is_shared_until_it_is_written_and_hashes_as_its_value_does() {
    let chest = Chest::default();
    let mut copy = chest.clone();
    assert!(std::ptr::eq(&*chest.items, &*copy.items));
    copy.items[3][4] = 7;
    assert_eq!((chest.items[3][4], copy.items[3][4], copy.conform()), (0, 7, 0));
    assert_eq!(hash_of(1, &copy.items), hash_of(1, &*copy.items));
}
