use std::time::Duration;

use tickmesh::client::{Client, Delivery, Notice};
use tickmesh::{MeshSimulation, Simulation, SimulationBuilder};
use tickmesh_quest::{Action, Entity, Hero, Input, Message, Quest};
use tickmesh_sim::{Angle, EntityId, Holds, Vec3};

pub const ROUND_TRIP: Duration = Duration::from_millis(150);
pub const LOSS: f64 = 0.02;

pub fn seconds(count: f64) -> Duration {
    Duration::from_secs_f64(count)
}

/// Four villages without monsters, with a worker for each.
pub fn world(loss: f64) -> SimulationBuilder<Quest> {
    Simulation::builder().workload("default", 12).set("npcs", 0).workers(4).link(ROUND_TRIP, loss)
}

pub fn as_hero(entity: &mut Entity) -> &mut Hero {
    let Entity::Hero(hero) = entity else { panic!("{entity:?} is no hero") };
    hero
}

pub fn walking(degrees: i32) -> Input {
    Input { heading: Angle::degrees(degrees), walk: 1, ..Input::default() }
}

pub fn doing(action: Action) -> Input {
    Input { action: Some(action), ..Input::default() }
}

/// The entity `id`, as the client draws it.
pub fn drawn<K: Clone>(client: &Client<Quest>, now: Duration, id: EntityId) -> Option<K>
where
    Entity: Holds<K>,
{
    client.entities(now).find(|(other, _)| *other == id)?.1.get().cloned()
}

pub fn notices(client: &mut Client<Quest>) -> Vec<Notice<Quest>> {
    std::iter::from_fn(|| client.poll_notice()).collect()
}

/// What one node and a mesh have in common, so that a test can run on both.
pub trait World {
    fn run(&mut self, seconds: f64);
    fn now(&self) -> Duration;
    fn player(&mut self, number: usize) -> &mut tickmesh::Player<Quest>;
    fn join(&mut self, client_id: u64) -> (usize, EntityId);
    fn edit(&mut self, id: EntityId, change: &dyn Fn(&mut Entity));
    fn entities(&self) -> Vec<(usize, EntityId, Entity)>;
    fn assert_sound(&self);

    fn all<K: Clone>(&self) -> Vec<(EntityId, K)>
    where
        Entity: Holds<K>,
    {
        self.entities().into_iter().filter_map(|(_, id, entity)| Some((id, entity.get()?.clone()))).collect()
    }

    fn hero(&self, id: EntityId) -> Hero {
        self.all().into_iter().find(|(other, _)| *other == id).expect("the hero exists").1
    }

    /// The worker or the node of the entity `id`.
    fn owner(&self, id: EntityId) -> Option<usize> {
        self.entities().into_iter().find(|(_, other, _)| *other == id).map(|(owner, ..)| owner)
    }

    /// A player whose hero stands at `position`.
    fn hero_at(&mut self, client_id: u64, position: Vec3) -> (usize, EntityId) {
        let (player, hero) = self.join(client_id);
        self.run(2.0);
        self.edit(hero, &|entity| as_hero(entity).position = position);
        self.run(3.0);
        (player, hero)
    }

    fn send(&mut self, player: usize, message: Message) {
        self.player(player).client.send(Delivery::Reliable, message).unwrap();
    }

    fn sees<K: Clone>(&mut self, player: usize, id: EntityId) -> Option<K>
    where
        Entity: Holds<K>,
    {
        let now = self.now();
        drawn(&self.player(player).client, now, id)
    }
}

macro_rules! world {
    ($ty:ident, $failure:expr) => {
        impl World for $ty<Quest> {
            fn run(&mut self, count: f64) {
                self.run_for(seconds(count));
            }

            fn now(&self) -> Duration {
                self.now()
            }

            fn player(&mut self, number: usize) -> &mut tickmesh::Player<Quest> {
                self.player(number)
            }

            fn join(&mut self, client_id: u64) -> (usize, EntityId) {
                self.join(client_id, format!("hero {client_id}").as_bytes())
            }

            fn edit(&mut self, id: EntityId, change: &dyn Fn(&mut Entity)) {
                self.edit(id, change);
            }

            fn entities(&self) -> Vec<(usize, EntityId, Entity)> {
                self.entities().map(|(owner, record)| (owner, record.id, record.state.clone())).collect()
            }

            fn assert_sound(&self) {
                let failure: fn(&Self) -> Option<&str> = $failure;
                assert_eq!(failure(self), None);
                for stats in self.clients().map(Client::stats) {
                    assert_eq!((stats.malformed, stats.resyncs), (0, 0));
                }
            }
        }
    };
}

world!(Simulation, |it| it.audit().first_mismatch.as_deref());
world!(MeshSimulation, |it| it.first_failure());
