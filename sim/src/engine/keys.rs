//! Creating the entity of a key, once in the whole world.
//!
//! Every shard learns that an effect has found no target, so the lead shard alone can create that target. It also takes
//! the effects for the key that were emitted a tick later, so that none of them finds the key free afterwards. In a mesh,
//! one node does this for all.

use super::mail::{Delivery, Mailbox};
use super::step::{self, context};
use super::{Envelope, Mail, Output, Past, Role, Rules, Slot, Vitals};
use crate::{Context, Game, Tick};

/// What `envelope` creates in `tick` if it finds no target.
pub fn create<G: Game>(
    rules: &Rules<G>,
    envelope: &Envelope<G::Effect>,
    tick: Tick,
) -> Option<(G::Entity, Vitals)> {
    let state = rules.game.create(&envelope.effect).filter(|_| creates(rules, envelope))?;
    Some((state, Vitals::of_reused_id(tick)))
}

/// Whether `envelope` creates its target in place of going back to its source.
#[inline]
pub fn creates<G: Game>(rules: &Rules<G>, envelope: &Envelope<G::Effect>) -> bool {
    envelope.target.is_keyed()
        && envelope.post_id().is_none()
        && rules.game.create(&envelope.effect).is_some()
}

/// Creates the entities that this tick's effects ask for. `claims` is working memory.
pub(super) fn create_all<G: Game>(
    past: &Past<G>,
    mailbox: &Mailbox<G::Effect>,
    claims: &mut Vec<(bool, Delivery<G::Effect>)>,
    output: &mut Output<G>,
) {
    let (rules, salt) = (&past.rules, past.randomness.effect_order(past.tick));
    let claim = |is_later, envelope: &Envelope<_>| (is_later, Delivery::new(Slot(0), false, envelope, salt));
    claims.extend(mailbox.returning.iter().filter(|it| creates(rules, it)).map(|it| claim(false, it)));
    if claims.is_empty() {
        return;
    }
    claims.extend(mailbox.in_flight(true).filter(|it| creates(rules, it)).map(|it| claim(true, it)));
    claims.sort_unstable_by_key(|(is_later, it)| (it.envelope.target, *is_later, it.order()));
    for of_key in claims.chunk_by(|(_, one), (_, other)| one.envelope.target == other.envelope.target) {
        let [(false, Delivery { envelope, .. }), others @ ..] = of_key else { continue };
        let (mut state, vitals) =
            create(rules, envelope, past.tick + 1).expect("the game has said that it creates");
        let first_message = output.messages.len();
        let mut context = Context { vitals, ..context(past, output, envelope.target) };
        for (is_later, Delivery { envelope, .. }) in others {
            context.output.notices.extend(is_later.then_some(Mail::Receipt(envelope.source, envelope.order)));
            step::deliver(&mut state, envelope, false, &mut context);
        }
        let Context { vitals, despawned, .. } = context;
        step::name_sender(output, first_message, &state);
        output.spawns.extend((!despawned).then_some((envelope.target, state, Role::Thing, vitals)));
    }
    claims.clear();
}
