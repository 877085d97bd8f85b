//! Entities and commands as text that is safe to print, whatever players typed into them.

use std::fmt::Debug;

use tickmesh_sim::engine::Action;
use tickmesh_sim::{Game, State};

/// `text` with control characters, and others that a terminal would act on or hide, escaped.
pub(crate) fn printable(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            ' '..='~' => out.push(character),
            _ => out.extend(character.escape_debug()),
        }
    }
    out
}

/// A game's own `Debug` need not escape anything.
pub(super) fn show(value: &dyn Debug) -> String {
    printable(&format!("{value:?}"))
}

pub(super) fn hex(hash: u64) -> String {
    format!("{hash:016x}")
}

/// The names of the kinds of `E`, by number.
pub(super) fn kind_names<E: State>() -> Vec<&'static str> {
    let mut layouts = Vec::new();
    E::layouts(&mut layouts);
    layouts.iter().map(|layout| layout.name).collect()
}

/// Each field's name and value.
pub(super) fn fields(state: &impl State) -> Vec<(&'static str, String)> {
    let mut fields = Vec::new();
    state.visit_fields(&mut |name, value| fields.push((name, show(value))));
    fields
}

pub(super) fn action<G: Game>(action: &Action<G>) -> String {
    match action {
        Action::Input(input, rewind) => format!("input {} rewound {}/256 ticks", show(input), rewind.0),
        Action::Join(join) => {
            let length = join.user_data.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
            format!("join of client {} with \"{}\"", join.client_id, join.user_data[..length].escape_ascii())
        }
        Action::Session(change) => format!("session {change:?}"),
        Action::Put(state) => format!("put {state:?}"),
        Action::Post(envelope) if envelope.post_id().is_some() => {
            format!("command {} for {}", show(&envelope.effect), envelope.target)
        }
        Action::Post(envelope) => format!("answer {} for {}", show(&envelope.effect), envelope.target),
        Action::Load(state) => format!("load of {}", show(state)),
        Action::Leave => "leave".to_owned(),
        Action::Message(message) => format!("message {}", show(message)),
        Action::Backlogged(backlogged) => format!("backlogged {backlogged}"),
        Action::Mesh(true) => "tick of a mesh's founder".to_owned(),
        Action::Mesh(false) => "tick of a node of a mesh".to_owned(),
        Action::PutProxy(_, state) => format!("proxy {}", show(state)),
        Action::RemoveProxy => "end of the proxy".to_owned(),
        Action::Arrive(entity) => format!("arrival of {}", show(&entity.state)),
        Action::Depart => "departure".to_owned(),
        Action::Release => "word of its arrival elsewhere".to_owned(),
        Action::Deliver(envelope, false) => {
            format!("effect {} from {}", show(&envelope.effect), envelope.source)
        }
        Action::Deliver(envelope, true) => {
            format!("effect {} back from {}", show(&envelope.effect), envelope.target)
        }
    }
}
