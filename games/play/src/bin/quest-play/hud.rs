//! What lies over the world: names, the crosshair, the party, the bag and a chest.

use macroquad::prelude::*;
use tickmesh_play::pen::{self, Face, MARGIN, Pen, fill, gauge, panel, screen};
use tickmesh_play::widgets;
use tickmesh_quest::{EYE, Entity, Event, Input, Item, Items, Message};
use tickmesh_sim::{Fixed, Ray};

use crate::paint::point;
use crate::scene::Scene;
use crate::world::{clearance, hero_colour};

pub const KEYS: &[(&str, &str)] = &[
    ("W A S D, Space", "walk or drive, jump"),
    ("Mouse, wheel", "look, move the camera back"),
    ("Left, right button", "shoot an arrow, swing"),
    ("Q", "cast a fireball"),
    ("E", "use a door or a cart"),
    ("B, C", "build a wall, a chest on the marked tile"),
    ("Tab", "the bag: click a slot to deposit or withdraw"),
    ("T", "travel to the party's dungeon, and back"),
    ("Enter", "chat with the clan, or type a command"),
    ("/clan N, /party N", "join one, or leave with 0"),
    ("/w ID TEXT", "whisper to a client id"),
    ("F2, F3, F4", "netgraph, prediction, interpolation"),
    ("F1, Esc", "this list, leave"),
];
const LABEL_RANGE: Fixed = Fixed::int(30);
const SLOT: Vec2 = vec2(44.0, 32.0);
const COLUMNS: usize = 20;

/// Load-test bots have no name.
pub fn name(name: &str) -> &str {
    if name.is_empty() { "bot" } else { name }
}

/// The pixel of a point that is in front of the camera.
fn project(camera: &Camera3D, point: Vec3) -> Option<Vec2> {
    let clip = camera.matrix() * point.extend(1.0);
    (clip.w > 0.0).then(|| (vec2(clip.x, -clip.y) / clip.w + 1.0) * screen() / 2.0)
}

pub fn labels(pen: &Pen, camera: &Camera3D, scene: &Scene) {
    for (_, entity) in &scene.entities {
        let (position, height, health, text, colour) = match entity {
            Entity::Hero(it) => {
                (it.position, 2.0, it.health, name(&it.name), Color::from_hex(hero_colour(&scene.me, it)))
            }
            Entity::Monster(it) => (it.position, 2.0, it.health, "", pen::BAD),
            Entity::Wall(it) if it.health < 100 => (it.position, 3.2, it.health, "", pen::WARM),
            _ => continue,
        };
        let sight = Ray::between(scene.me.position + EYE, position + EYE);
        if sight.length < LABEL_RANGE
            && let Some(at) = project(camera, point(position) + Vec3::Z * height)
            && clearance(scene, &sight, Fixed::ZERO) == sight.length
        {
            gauge(at - vec2(18.0, 4.0), vec2(36.0, 4.0), f32::from(health) / 100.0, colour);
            pen.centred(text, at - vec2(0.0, 9.0), Face::Plain(13), pen::INK);
        }
    }
}

/// Marks a point on the line of fire, which is the middle of the screen only when the camera is at the eye.
pub fn crosshair(pen: &Pen, camera: &Camera3D, scene: &Scene, input: &Input, flashes: &[(Event, f32)]) {
    let aim = Ray { origin: scene.me.position + EYE, direction: input.aim(), length: Fixed::int(20) };
    let Some(at) = project(camera, point(aim.at(clearance(scene, &aim, Fixed::ZERO)))) else { return };
    let hit = flashes.iter().rfind(|(event, _)| matches!(event, Event::Hit(..)));
    widgets::crosshair(at, hit.map_or(0.0, |(_, left)| *left));
    if let Some(&(Event::Hit(_, true), left)) = hit {
        pen.centred("Headshot", at + vec2(0.0, 36.0), Face::Plain(15), pen::WARM.with_alpha(left));
    }
}

/// An arc that sweeps across the screen as `left` goes from 1 to 0.
pub fn swing(left: f32) {
    if left > 0.0 {
        let (pivot, start) = (screen() * vec2(0.5, 1.1), 215.0 + 70.0 * left * left);
        draw_arc(pivot.x, pivot.y, 96, screen().y * 0.5, start, 8.0, 40.0, WHITE.with_alpha(0.7 * left));
    }
}

/// The hero's own health, and a frame for each other member of its party.
pub fn party(pen: &Pen, scene: &Scene) {
    let (me, [_, clan, party, ..]) = (&scene.me, scene.facts());
    let note = format!("{}  ·  {}", clan.unwrap_or_default(), party.unwrap_or_default());
    widgets::vitals(pen, (name(&me.name), pen::INK), me.health, &note);
    for (row, member) in scene.party.iter().enumerate() {
        let corner = vec2(MARGIN - 2.0, MARGIN + 48.0 * row as f32);
        let place = match member.layer {
            layer if layer == me.layer => format!("{} m", member.position.distance(me.position).floor()),
            0 => "villages".into(),
            _ => "dungeon".into(),
        };
        let colour = Color::from_hex(hero_colour(me, member));
        panel(corner, vec2(190.0, 42.0));
        pen.write(name(&member.name), corner + vec2(10.0, 20.0), Face::Plain(15), pen::INK);
        pen.right(&place, corner + vec2(180.0, 20.0), Face::Plain(13), pen::DIM);
        gauge(corner + vec2(10.0, 28.0), vec2(170.0, 5.0), f32::from(member.health) / 100.0, colour);
    }
}

/// Draws the chest in reach, and the bag if it is open. Returns the message for a slot that is clicked.
pub fn items(pen: &Pen, scene: &Scene, shows_bag: bool) -> Option<Message> {
    let chest = scene.chest();
    let withdrawn = chest.and_then(|(_, chest)| slots(pen, "Chest", MARGIN, &chest.items));
    if !shows_bag {
        return None;
    }
    let deposited = slots(pen, "Bag", MARGIN + 76.0, &scene.me.bag);
    let (id, _) = chest?;
    deposited.map(|slot| Message::Deposit(id, slot)).or(withdrawn.map(|slot| Message::Withdraw(id, slot)))
}

/// Draws a grid at the right of the screen, and returns the slot that is clicked.
fn slots<const N: usize>(pen: &Pen, title: &str, top: f32, items: &Items<N>) -> Option<u8> {
    let size = SLOT * vec2(COLUMNS as f32, N.div_ceil(COLUMNS) as f32) + vec2(18.0, 36.0);
    let (corner, mut clicked) = (vec2(screen().x - MARGIN - size.x + 2.0, top), None);
    panel(corner, size);
    pen.write(title, corner + vec2(10.0, 20.0), Face::Plain(15), pen::WARM);
    for slot in 0..N {
        let at = corner + vec2(10.0, 28.0) + SLOT * vec2((slot % COLUMNS) as f32, (slot / COLUMNS) as f32);
        fill(at, SLOT - 2.0, pen::EDGE.with_alpha(0.5));
        let Some(item) = items.get(slot).filter(|item| item.count > 0) else { continue };
        let sort = if item.sort == Item::WOOD.sort { "wood".into() } else { format!("#{}", item.sort) };
        pen.write(&sort, at + vec2(3.0, 12.0), Face::Mono(11), pen::DIM);
        pen.right(&item.count.to_string(), at + SLOT - vec2(5.0, 6.0), Face::Mono(13), pen::INK);
        let is_pointed_at = Rect::new(at.x, at.y, SLOT.x, SLOT.y).contains(mouse_position().into());
        if is_pointed_at && is_mouse_button_pressed(MouseButton::Left) {
            clicked = Some(slot as u8);
        }
    }
    clicked
}
