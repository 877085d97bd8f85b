//! Counts every item of a market that players enter with empty bags and do not leave.

use std::collections::BTreeSet;

use tickmesh_market::{Effect, Entity};
use tickmesh_sim::EntityId;
use tickmesh_sim::engine::{Envelope, Record};

#[derive(Default)]
pub struct Books {
    /// Offers that were paid for.
    pub trades: usize,
    grown: [u64; 2],
    ripe: BTreeSet<EntityId>,
    /// The payer, the payee and the good of each payment that the last tick's offers ask for.
    asked: Vec<(EntityId, EntityId, u8)>,
}

impl Books {
    /// Call it after every tick. Requires that nodes, bags and effects hold exactly what has ever ripened.
    pub fn check<'a>(
        &mut self,
        entities: impl IntoIterator<Item = &'a Record<Entity>>,
        effects: impl Iterator<Item = &'a Envelope<Effect>>,
    ) {
        let (was_ripe, asked) = (std::mem::take(&mut self.ripe), std::mem::take(&mut self.asked));
        let mut held = [0; 2];
        for record in entities {
            match &record.state {
                Entity::Trader(trader) => held = [0, 1].map(|good| held[good] + trader.bag[good]),
                Entity::Node(node) if node.ripe => {
                    held[node.good.0 as usize] += 1;
                    self.grown[node.good.0 as usize] += u64::from(!was_ripe.contains(&record.id));
                    self.ripe.insert(record.id);
                }
                Entity::Node(_) => {}
            }
        }
        for Envelope { source, target, effect, .. } in effects {
            let (Effect::Offer(good, count) | Effect::Give(good, count)) = *effect else { continue };
            held[good.0 as usize] += u64::from(count);
            if let Effect::Offer(..) = effect {
                self.asked.push((*target, *source, 1 - good.0));
            } else {
                self.trades += usize::from(asked.contains(&(*source, *target, good.0)));
            }
        }
        assert_eq!(held, self.grown);
    }
}
