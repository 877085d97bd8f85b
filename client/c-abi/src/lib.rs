//! Exports a game's client as a C library, with a header that is generated from the game's derives.
//!
//! In a crate with `crate-type = ["cdylib", "staticlib"]`, call [`export!`]. Have a small program print
//! [`header`] for the same game and prefix:
//!
//! ```
//! use tickmesh_market::Market;
//!
//! tickmesh_c_abi::export!("market", Market);
//!
//! let header = tickmesh_c_abi::header::<Market>("market").unwrap();
//! assert!(header.contains("typedef struct market_Trader {"));
//! ```
#![expect(unsafe_code, reason = "C hands over raw pointers")]

// WebAssembly cannot unwind. There a panic traps, and its binding makes an error of that.
#[cfg(all(panic = "abort", not(target_family = "wasm")))]
compile_error!(
    "with `panic = \"abort\"`, a panic in the game would end the C program: build with \"unwind\""
);

#[doc(hidden)]
pub mod calls;
mod declare;
mod error;
mod handle;
mod header;
mod records;
#[doc(hidden)]
pub mod syntax;
#[doc(hidden)]
pub mod types;
mod values;
#[cfg(target_family = "wasm")]
mod wasm;

pub use header::header;

/// Rises when a program that was compiled with an earlier header would no longer work. A new function or
/// constant, or a new field at the end of a struct that is passed with its size, does not need that.
#[doc(hidden)]
pub const ABI_VERSION: u32 = 1;

/// Exports the client of a game as C functions whose names start with a prefix and `_`.
///
/// One crate may export several games, each with a prefix of its own.
#[macro_export]
macro_rules! export {
    ($prefix:literal, $game:ty) => {
        const _: () = {
            use ::core::ffi::{c_char, c_void};

            use $crate::calls::{self, Address, Build, Client, Code, Datagram, Handle, Out};

            #[allow(unsafe_code)]
            #[unsafe(export_name = concat!($prefix, "_last_error"))]
            extern "C" fn last_error() -> *const c_char {
                calls::last_error()
            }

            $crate::export_calls! {
                $prefix, $game;
                default_config_sized(config: *mut c_void, size: usize);
                connect_sized(
                    build: Option<&Build>,
                    token: *const u8,
                    token_size: usize,
                    config: *const c_void,
                    config_size: usize,
                    client: Out<*mut Handle<$game>>
                );
                disconnect(client: Client<$game>);
                destroy(client: Option<Box<Handle<$game>>>);
                update(client: Client<$game>, now: f64, inputs_taken: Out<u32>);
                keep_alive(client: Client<$game>, now: f64);
                receive(client: Client<$game>, now: f64, from: Option<&Address>, bytes: *const u8, size: usize);
                transmit(client: Client<$game>, datagram: Out<Datagram>);
                set_input(client: Client<$game>, input: *const c_void);
                send(client: Client<$game>, message: *const c_void, delivery: i32);
                set_rates(client: Client<$game>, bytes_per_s: u32, update_hz: u32, command_hz: u32);
                set_interest_sized(client: Client<$game>, interest: *const c_void, size: usize);
                get_status(client: Client<$game>, status: Out<i32>, text: Out<*const c_char>);
                get_avatar(client: Client<$game>, avatar: *mut c_void);
                get_predicted(client: Client<$game>, avatar: *mut c_void);
                get_entities(client: Client<$game>, entities: Out<*const c_void>, count: Out<usize>);
                poll_notice(client: Client<$game>, notice: *mut c_void);
                poll_room_notice(client: Client<$game>, notice: *mut c_void);
                get_input(client: Client<$game>, input: *mut c_void);
                get_world_sized(client: Client<$game>, world: *mut c_void, size: usize);
                get_stats_sized(client: Client<$game>, stats: *mut c_void, size: usize);
            }
        };
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! export_calls {
    ($prefix:literal, $game:ty; $($name:ident($($argument:ident: $ty:ty),*);)*) => {$(
        #[allow(unsafe_code, unused_unsafe)]
        #[unsafe(export_name = concat!($prefix, "_", stringify!($name)))]
        unsafe extern "C" fn $name($($argument: $ty),*) -> Code {
            // SAFETY: the header asks the same of its caller as this function does.
            calls::guard(concat!($prefix, "_", stringify!($name)), || unsafe {
                calls::$name::<$game>($($argument),*)
            })
        }
    )*};
}
