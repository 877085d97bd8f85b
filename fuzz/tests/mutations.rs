//! Every target on its seeds, and on seeded mutations of them.

use tickmesh_fuzz::{TARGETS, Target};
use tickmesh_sim::Random;

const MUTATIONS: u64 = 250;

fn mutate(seed: &[u8], random: &mut Random) -> Vec<u8> {
    let mut input = seed.to_vec();
    for _ in 0..=random.below(4) {
        let [place, other] = [(); 2].map(|()| random.below(input.len() as u32) as usize);
        let end = input.len().min(place + 1 + random.below(8) as usize);
        match random.below(8) {
            0 => input[place..end].fill(0),
            1 => input[place..end].fill(0xff),
            2 => input[place..end].fill_with(|| random.bits() as u8),
            3 => input.copy_within(place..end, other.min(place)),
            4 => input.truncate(place + 1),
            _ => input[place] ^= 1 << random.below(8),
        }
    }
    input
}

fn check(target: &Target, input: &[u8], what: &str) -> bool {
    let outcome = std::panic::catch_unwind(|| target.check(input));
    outcome.unwrap_or_else(|_| panic!("{} fails on {what}", target.name))
}

#[test]
fn sound_inputs_get_through_and_no_mutation_of_them_finds_a_fault() {
    for target in &TARGETS {
        let seeds = (target.seeds)();
        assert!(
            seeds.iter().all(|seed| check(target, seed, "a seed")),
            "{} stops short on a seed",
            target.name
        );
        let is_taken = |&number: &u64| {
            let input = mutate(&seeds[number as usize % seeds.len()], &mut Random::new(number));
            check(target, &input, &format!("mutation {number}"))
        };
        let taken = (0..MUTATIONS).filter(is_taken).count() as u64;
        assert!(taken < MUTATIONS, "{} refuses nothing", target.name);
    }
}
