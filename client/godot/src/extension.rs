//! The entry point that Godot calls, and the game that it serves.
#![expect(unsafe_code, reason = "Godot hands over raw pointers")]

use std::sync::OnceLock;

use godot::prelude::*;
pub use godot::sys::{
    GDExtensionClassLibraryPtr as Library, GDExtensionInitialization as Initialization,
    GDExtensionInterfaceGetProcAddress as Interface,
};
use tickmesh_sim::{Data, Game};

use crate::session::{GameSession, Session};
use crate::values::to_godot;

type NewSession = Box<dyn Fn() -> Box<dyn Session> + Send + Sync>;

/// A Godot class cannot be generic, so the node finds its game here.
static NEW_SESSION: OnceLock<NewSession> = OnceLock::new();

struct Extension;

// SAFETY: the classes are used on Godot's main thread. The thread of `keep_alive` holds no Godot value.
#[gdextension(entry_symbol = tickmesh_register_classes)]
unsafe impl ExtensionLibrary for Extension {}

/// Names the game. The editor may load one library twice, and the second call changes nothing.
pub fn set_game<G: Game, L: Data>(level: fn(&G) -> L) {
    _ = NEW_SESSION.set(Box::new(move || {
        Box::new(GameSession::<G>::new(Box::new(move |game| to_godot(&L::reflect(), &level(game)))))
    }));
}

/// Registers the classes.
///
/// # Safety
/// The arguments are those that Godot gave to the library's entry symbol.
pub unsafe fn load(interface: Interface, library: Library, initialization: *mut Initialization) -> u8 {
    // SAFETY: the caller's promise.
    unsafe { tickmesh_register_classes(interface, library, initialization) }
}

pub(crate) fn new_session() -> Box<dyn Session> {
    NEW_SESSION.get().expect("the .gdextension file must have `entry_symbol = \"tickmesh_init\"`")()
}
