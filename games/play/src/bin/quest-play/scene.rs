//! What there is to draw in one frame.

use tickmesh_play::live::Live;
use tickmesh_quest::{Chest, Entity, Hero, Quest, Tile};
use tickmesh_sim::engine::Rules;
use tickmesh_sim::{EntityId, Fixed, State};

/// How far the game lets a hero reach a chest.
const REACH: Fixed = Fixed::int(6);

pub struct Scene {
    pub rules: Rules<Quest>,
    pub me: Hero,
    /// The others in the hero's layer.
    pub entities: Vec<(EntityId, Entity)>,
    /// The other members of the party, from any layer.
    pub party: Vec<Hero>,
}

impl Scene {
    /// There is none until the hero has arrived.
    pub fn capture(live: &Live<Quest>) -> Option<Self> {
        let Entity::Hero(me) = live.client.avatar(live.now)? else { return None };
        let mut entities: Vec<_> = live.client.entities(live.now).collect();
        let member = |member| match entities.iter().find(|(id, _)| id == member)? {
            (_, Entity::Hero(hero)) => Some(hero.clone()),
            _ => None,
        };
        let party = me.members.iter().filter_map(member).collect();
        entities.retain(|(_, entity)| entity.layer() == me.layer);
        Some(Self { rules: live.client.rules()?.clone(), me, entities, party })
    }

    /// The nearest chest that the hero can use.
    pub fn chest(&self) -> Option<(EntityId, &Chest)> {
        let chests = self.entities.iter().filter_map(|(id, entity)| match entity {
            Entity::Chest(it)
                if it.clan == self.me.clan && it.position.is_within(REACH, self.me.position) =>
            {
                Some((*id, it))
            }
            _ => None,
        });
        chests.min_by_key(|(_, chest)| chest.position.distance(self.me.position))
    }

    /// Where the hero builds: far enough ahead that the hero is not inside what it builds.
    pub fn tile(&self) -> Tile {
        Tile::at(self.me.position + self.me.yaw.direction() * Fixed::ratio(7, 2))
    }

    /// What the player is told whenever it changes. The game answers no message, so these are the answers.
    pub fn facts(&self) -> [Option<String>; 5] {
        let me = &self.me;
        let stored =
            self.chest().map(|(_, it)| it.items.iter().map(|item| u64::from(item.count)).sum::<u64>());
        [
            Some(if me.layer == 0 { "In the villages" } else { "In the dungeon" }.into()),
            Some(if me.clan == 0 { "No clan".into() } else { format!("Clan {}", me.clan) }),
            Some(if me.party == 0 || me.members.is_empty() {
                "No party".into()
            } else {
                format!("Party {}", me.party)
            }),
            me.seat.map(|seat| format!("{seat:?} of a cart. E gets out")),
            stored.map(|count| format!("The chest holds {count}. Tab opens the bag")),
        ]
    }
}
