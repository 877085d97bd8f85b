//! The bodies of the functions that [`export!`](crate::export) defines. `functions.h.in` documents each, and what
//! it asks of its pointers. They are checked for null here, and trusted beyond that.

use std::ffi::{CString, c_char, c_void};
use std::mem::MaybeUninit;
use std::slice;

use tickmesh_client::binding::{AnyClient, Endpoint};
use tickmesh_client::socket::SocketErrors;
use tickmesh_client::{self as client, MAX_DATAGRAM_BYTES};
use tickmesh_sim::Game;
use tickmesh_wire::MAX_RECEIVED_BYTES;

use crate::declare::{read_sized, write_sized};
pub use crate::error::{Code, guard, last_error};
use crate::error::{Error, Outcome, null};
pub use crate::handle::Handle;
use crate::handle::{Transport, read_token};
use crate::records::{self, Config, Delivery, Interest, Stats, Status, World};
pub use crate::records::{Address, Build, Datagram};
use crate::values::Layouts;

/// A pointer to a client, which may be null.
pub type Client<'a, G> = Option<&'a mut Handle<G>>;
/// A pointer to where a result goes, which may be null.
pub type Out<'a, T> = Option<&'a mut MaybeUninit<T>>;

/// A token in base64 is under 3,000.
const MOST_TOKEN_BYTES: usize = 1 << 16;

fn c_text(text: &str) -> CString {
    CString::new(text.replace('\0', " ")).unwrap_or_default()
}

/// Copies out what `find` gives, if anything.
///
/// # Safety
/// `target` is null or has room for that.
unsafe fn give<G: Game>(
    client: Client<G>,
    (name, target): (&str, *mut c_void),
    find: impl FnOnce(&mut Handle<G>) -> Outcome<Option<&[u8]>>,
) -> Outcome {
    Handle::with(client, |handle| {
        if target.is_null() {
            return Err(null(name));
        }
        let Some(bytes) = find(handle)? else { return Ok(Code::Nothing) };
        // SAFETY: the caller's promise.
        unsafe { target.cast::<u8>().copy_from(bytes.as_ptr(), bytes.len()) };
        Ok(Code::Ok)
    })
}

pub unsafe fn default_config_sized<G>(config: *mut c_void, size: usize) -> Outcome {
    // SAFETY: `size` is that of the program's struct.
    unsafe { write_sized("config", &Config::default(), config.cast(), size) }.map(|()| Code::Ok)
}

pub unsafe fn connect_sized<G: Game>(
    build: Option<&Build>,
    token: *const u8,
    token_size: usize,
    config: *const c_void,
    config_size: usize,
    client: Out<*mut Handle<G>>,
) -> Outcome {
    let client = client.ok_or_else(|| null("client"))?.write(std::ptr::null_mut());
    let layouts = Layouts::new::<G>("").map_err(|problem| Error(Code::WrongHeader, problem))?;
    // SAFETY: the header gives a string literal as the name.
    unsafe { build.ok_or_else(|| null("build"))?.check::<G>(&layouts) }?;
    if token.is_null() {
        return Err(null("token"));
    }
    if token_size > MOST_TOKEN_BYTES {
        return Err(Error(Code::BadToken, format!("a connect token cannot have {token_size} bytes")));
    }
    // SAFETY: the token has `token_size` bytes.
    let token = read_token(unsafe { slice::from_raw_parts(token, token_size) })?;
    let mut settings = Config::default();
    if !config.is_null() {
        // SAFETY: `config_size` is that of the program's struct, and ours holds only numbers.
        settings = unsafe { read_sized("config", config.cast(), config_size, settings) }?;
    }
    let config = (settings.room == 0).then(|| settings.try_into()).transpose()?;
    let handle = Handle::new(token, config, settings.own_transport == 1, layouts)?;
    *client = Box::into_raw(Box::new(handle));
    Ok(Code::Ok)
}

pub fn disconnect<G: Game>(client: Client<G>) -> Outcome {
    Handle::with(client, |handle| {
        handle.transport().client().leave();
        Ok(Code::Ok)
    })
}

pub fn destroy<G: Game>(client: Option<Box<Handle<G>>>) -> Outcome {
    // Once this returns, no thread may be in the library, which the program may then unload.
    if let Some(mut handle) = client {
        handle.resume();
    }
    Ok(Code::Ok)
}

pub fn update<G: Game>(client: Client<G>, now: f64, inputs_taken: Out<u32>) -> Outcome {
    let inputs_taken = inputs_taken.map(|out| out.write(0));
    Handle::with(client, |handle| {
        handle.advance(now)?;
        *inputs_taken.unwrap_or(&mut 0) = handle.update();
        Ok(Code::Ok)
    })
}

pub fn keep_alive<G: Game>(client: Client<G>, now: f64) -> Outcome {
    Handle::with(client, |handle| {
        handle.advance(now)?;
        handle.keep_alive()
    })
}

pub unsafe fn receive<G: Game>(
    client: Client<G>,
    now: f64,
    from: Option<&Address>,
    bytes: *const u8,
    size: usize,
) -> Outcome {
    Handle::with(client, |handle| {
        let from = (*from.ok_or_else(|| null("from"))?).try_into()?;
        if bytes.is_null() {
            return Err(null("bytes"));
        }
        // It is decrypted in place, so it is copied. An oversized one stays too long, and is counted as rejected.
        let mut buffer = [0; MAX_RECEIVED_BYTES + 1];
        let datagram = &mut buffer[..size.min(MAX_RECEIVED_BYTES + 1)];
        // SAFETY: `bytes` has `size` bytes, which is at least this many.
        datagram.copy_from_slice(unsafe { slice::from_raw_parts(bytes, datagram.len()) });
        let now = handle.advance(now)?;
        handle.transport().own()?.receive(now, from, datagram);
        Ok(Code::Ok)
    })
}

pub fn transmit<G: Game>(client: Client<G>, datagram: Out<Datagram>) -> Outcome {
    Handle::with(client, |handle| {
        let (datagram, mut bytes) = (datagram.ok_or_else(|| null("datagram"))?, [0; MAX_DATAGRAM_BYTES]);
        let now = handle.now;
        Ok(handle.transport().own()?.transmit(now, &mut bytes).map_or(Code::Nothing, |(to, size)| {
            datagram.write(Datagram { to: to.into(), size: size as u32, bytes });
            Code::Ok
        }))
    })
}

pub unsafe fn set_input<G: Game>(client: Client<G>, input: *const c_void) -> Outcome {
    Handle::with(client, |handle| {
        // SAFETY: it is the header's `input`, and connecting has checked the header.
        handle.input = unsafe { handle.read("input", |layouts| &layouts.input, input) }?;
        Ok(Code::Ok)
    })
}

pub unsafe fn send<G: Game>(client: Client<G>, message: *const c_void, delivery: i32) -> Outcome {
    Handle::with(client, |handle| {
        let delivery = match delivery.try_into()? {
            Delivery::Reliable => client::Delivery::Reliable,
            Delivery::Unreliable => client::Delivery::Unreliable,
        };
        // SAFETY: it is the header's `message`, and connecting has checked the header.
        let message = unsafe { handle.read("message", |layouts| &layouts.message, message) }?;
        handle.tell(|client| client.send(delivery, message))
    })
}

pub fn set_rates<G: Game>(client: Client<G>, bytes_per_s: u32, update_hz: u32, command_hz: u32) -> Outcome {
    Handle::with(client, |handle| {
        let rates = records::rates(bytes_per_s, update_hz, command_hz)?;
        handle.tell(|client| client.set_rates(rates))
    })
}

pub unsafe fn set_interest_sized<G: Game>(
    client: Client<G>,
    interest: *const c_void,
    size: usize,
) -> Outcome {
    Handle::with(client, |handle| {
        // SAFETY: `size` is that of the program's struct, and ours holds only numbers.
        let interest =
            unsafe { read_sized("interest", interest.cast(), size, Interest::EVERYTHING) }?.try_into()?;
        handle.tell(|client| client.set_interest(interest))
    })
}

pub fn get_status<G: Game>(client: Client<G>, status: Out<i32>, text: Out<*const c_char>) -> Outcome {
    let (handle, status) = (client.ok_or_else(|| null("client"))?, status.ok_or_else(|| null("status"))?);
    // A panic in the background becomes the status.
    _ = Handle::with(Some(&mut *handle), |_| Ok(Code::Ok));
    // The texts are kept, since the program may hold on to them.
    let (found, words) =
        match handle.panic.clone().map_or_else(|| Ok(handle.transport().client().status()), Err) {
            Ok(client::Status::Connecting) => (Status::Connecting, c"connecting"),
            Ok(client::Status::Playing) => (Status::Playing, c"playing"),
            Ok(client::Status::Ended(why)) => {
                ((&why).into(), &**handle.ending.get_or_insert_with(|| c_text(&why.to_string())))
            }
            Err(panic) => (Status::Panicked, &**handle.panic_text.get_or_insert_with(|| c_text(&panic))),
        };
    status.write(found as i32);
    if let Some(text) = text {
        text.write(words.as_ptr());
    }
    Ok(Code::Ok)
}

pub unsafe fn get_avatar<G: Game>(client: Client<G>, avatar: *mut c_void) -> Outcome {
    // SAFETY: it is the header's `entity`, whose size connecting has checked.
    unsafe { give(client, ("avatar", avatar), |handle| Ok(handle.avatar(false))) }
}

pub unsafe fn get_predicted<G: Game>(client: Client<G>, avatar: *mut c_void) -> Outcome {
    // SAFETY: it is the header's `entity`, whose size connecting has checked.
    unsafe { give(client, ("avatar", avatar), |handle| Ok(handle.avatar(true))) }
}

pub fn get_entities<G: Game>(client: Client<G>, entities: Out<*const c_void>, count: Out<usize>) -> Outcome {
    let count = count.ok_or_else(|| null("count"))?.write(0);
    let entities = entities.ok_or_else(|| null("entities"))?.write(std::ptr::null());
    Handle::with(client, |handle| {
        let (size, bytes) = (handle.layouts.entity.size, handle.entities());
        (*entities, *count) = (bytes.as_ptr().cast(), bytes.len() / size);
        Ok(Code::Ok)
    })
}

pub unsafe fn poll_notice<G: Game>(client: Client<G>, notice: *mut c_void) -> Outcome {
    // SAFETY: it is the header's `notice`, whose size connecting has checked.
    unsafe { give(client, ("notice", notice), Handle::notice) }
}

pub unsafe fn poll_room_notice<G: Game>(client: Client<G>, notice: *mut c_void) -> Outcome {
    // SAFETY: it is the header's `room_notice`, which is of the schema that connecting has checked.
    unsafe { give(client, ("notice", notice), Handle::room_notice) }
}

pub unsafe fn get_input<G: Game>(client: Client<G>, input: *mut c_void) -> Outcome {
    // SAFETY: it is the header's `input`, whose size connecting has checked.
    unsafe { give(client, ("input", input), |handle| Ok(Some(handle.input()))) }
}

pub unsafe fn get_world_sized<G: Game>(client: Client<G>, world: *mut c_void, size: usize) -> Outcome {
    Handle::with(client, |handle| {
        if world.is_null() {
            return Err(null("world"));
        }
        let (now, client) = (handle.now, handle.transport().client());
        let Some((rules, view_tick)) = client.rules().cloned().zip(client.view_tick(now)) else {
            return Ok(Code::Nothing);
        };
        let welcome = if let AnyClient::Room(client) = client { client.welcome() } else { None };
        let (seats, seat) =
            welcome.map_or((0, 0), |it| (it.seats.into(), it.seat.unwrap_or(it.seats).into()));
        let known = World {
            workload: handle.workload.get_or_insert_with(|| c_text(&rules.setup.workload)).as_ptr(),
            players: rules.setup.players,
            tick_hz: rules.setup.tick_hz.into(),
            side: rules.geometry.side.to_f64(),
            view_radius: rules.geometry.view_radius.to_f64(),
            view_tick,
            seats,
            seat,
        };
        // SAFETY: `size` is that of the program's struct.
        unsafe { write_sized("world", &known, world.cast(), size) }.map(|()| Code::Ok)
    })
}

pub unsafe fn get_stats_sized<G: Game>(client: Client<G>, stats: *mut c_void, size: usize) -> Outcome {
    Handle::with(client, |handle| {
        let known = match handle.transport() {
            Transport::Socket(client) => Stats::new(&client.stats(), client.socket_errors()),
            Transport::Own(client) => Stats::new(&client.stats(), &SocketErrors::default()),
        };
        // SAFETY: `size` is that of the program's struct.
        unsafe { write_sized("stats", &known, stats.cast(), size) }.map(|()| Code::Ok)
    })
}
