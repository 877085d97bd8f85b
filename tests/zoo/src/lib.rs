//! A game with every sort of type, names and comments that C dislikes, and a panic on request.
#![expect(missing_docs, reason = "the bindings must cope with types that have none")]

use std::sync::atomic::{AtomicBool, Ordering};

use tickmesh_sim::*;

/// Only a client panics.
pub static IS_SERVER: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Debug, Default, PartialEq, State)]
pub struct Visitor {
    #[field(unsent)]
    secret: List<Option<Text<3>>, 2>,
    #[field(position)]
    position: Vec3,
    /// This would end a comment: */ and this is a trigraph: ??/
    class: u8,
    #[field(unsent)]
    is_herald: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Data)]
pub struct Input {
    #[field(range = -2..=2)]
    speed: Fixed,
    panic: bool,
}

#[derive(Clone, Debug, PartialEq, Data)]
pub enum Feed {
    Nothing,
    Hay(#[field(range = 1..=9)] u8),
    RawMeat(i8, u64),
    Default { r#type: Text<3> },
}

#[derive(Clone, Debug, PartialEq, Data)]
pub struct Bundle {
    small: (),
    bytes: [i8; 2],
    wide: i64,
    group: Group,
    yaw: Angle,
    #[field(range = -10..=10, precision_bits = 2)]
    place: Vec3,
    grid: [[u16; 3]; 2],
    none: [u8; 0],
    feeds: List<Option<Feed>, 3>,
    tags: Vec<Text<4>>,
    notes: Vec<String>,
    last: bool,
}

#[derive(Clone, Debug, PartialEq, Data)]
pub enum Message {
    /// The server sends it back, and then what it read.
    Bundle(Bundle),
    Read(String),
    /// Once a second, to a player whose token says `herald`. It serves rooms, where clients send no messages.
    Tick(Tick),
    /// Its types have names that a binding also uses.
    Clash(Layout, Record, Unit, FeedKind),
}

#[derive(Clone, Debug, PartialEq, Data)]
pub struct Layout(u8);
#[derive(Clone, Debug, PartialEq, Data)]
pub struct Record(u8);
#[derive(Clone, Debug, PartialEq, Data)]
pub struct Unit(u8);
#[derive(Clone, Debug, PartialEq, Data)]
pub struct FeedKind(u8);

pub struct Zoo;

impl Game for Zoo {
    const NAME: &'static str = "zoo \"2\"";

    type Entity = Visitor;
    type Input = Input;
    type Effect = ();
    type Message = Message;
    type Event = Text<8>;
    type Outbox = ();
    type Bot = ();

    fn new(_: &Setup) -> Result<Self, String> {
        Ok(Self)
    }

    fn geometry(&self) -> Geometry {
        Geometry { side: Fixed::int(1_000), view_radius: Fixed::int(50), reach: Fixed::ONE }
    }

    fn join(&self, join: &Join, _: &mut Context<Self>) -> Joined<Visitor> {
        let is_herald = join.text() == "herald";
        Joined::Player(Visitor { position: Vec3::int(10, 20, 3), class: 7, is_herald, ..Visitor::default() })
    }

    fn movement(&self, me: &mut Visitor, input: &Input) {
        assert!(!input.panic || IS_SERVER.load(Ordering::Relaxed), "the lion is out");
        me.position.x += input.speed / 60;
    }

    fn step(&self, me: &mut Visitor, context: &mut Context<Self>) {
        if me.is_herald && context.tick().0.is_multiple_of(60) {
            context.send(Audience::Owner, Message::Tick(context.tick()));
        }
        if context.tick().0.is_multiple_of(10) {
            context.event(Audience::Owner, Text::from("roar").unwrap());
        }
    }

    fn message(&self, _: &mut Visitor, message: &Message, context: &mut Context<Self>) {
        context.send(Audience::Owner, message.clone());
        context.send(Audience::Owner, Message::Read(format!("{message:?}")));
    }
}
