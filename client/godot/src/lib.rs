//! Exports a game's client as an extension for Godot 4, with the node `TickmeshClient`. `docs/godot.md` describes it.
//!
//! In a crate with `crate-type = ["cdylib"]`, call [`export!`].

#[cfg(panic = "abort")]
compile_error!("with `panic = \"abort\"`, a panic in the game would end Godot: build with \"unwind\"");

mod config;
mod error;
#[doc(hidden)]
pub mod extension;
mod node;
mod reports;
mod session;
mod values;
mod view;

/// Exports the client of a game, under the entry symbol `tickmesh_init`.
///
/// The optional `level` is a function from the game to any `Data`. Scripts get its result as the world's `level`.
#[macro_export]
macro_rules! export {
    ($game:ty $(,)?) => {
        $crate::export!($game, level = |_| ());
    };
    ($game:ty, level = $level:expr $(,)?) => {
        #[allow(unsafe_code)]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn tickmesh_init(
            interface: $crate::extension::Interface,
            library: $crate::extension::Library,
            initialization: *mut $crate::extension::Initialization,
        ) -> u8 {
            $crate::extension::set_game::<$game, _>($level);
            // SAFETY: these are Godot's own arguments to the entry symbol.
            unsafe { $crate::extension::load(interface, library, initialization) }
        }
    };
}
